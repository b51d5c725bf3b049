// Package orders holds the handlers and the store of the example services. It
// knows nothing of how they start or stop.
package orders

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"time"
)

const maxBody = 64 << 10

var validID = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,127}$`)

// Settings are the keys under "orders".
type Settings struct {
	Store       string // the path of the store's file
	ReportEvery time.Duration
}

// An Order is what a caller places. Every field may be left out.
type Order struct {
	ID       string `json:"id"` // chosen by the service unless the caller does
	Item     string `json:"item,omitempty"`
	Quantity uint   `json:"quantity,omitempty"`
}

// Background takes a task to run later, or refuses it, as a pool's Go does.
type Background func(ctx context.Context, task func(context.Context) error) error

// Handler serves these routes:
//
//	POST /orders       202, and the order is stored in the background; 503 while the disk fails
//	GET  /orders       how many orders are stored
//	GET  /orders/{id}  a stored order, or 404
func Handler(store *Store, background Background) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		order, err := decode(http.MaxBytesReader(w, r.Body, maxBody))
		if err != nil {
			http.Error(w, "bad order: "+err.Error(), http.StatusBadRequest)
			return
		}
		if err = store.Writable(); err == nil {
			err = background(r.Context(), func(ctx context.Context) error { return store.Put(ctx, order) })
		}
		if err != nil {
			http.Error(w, "the order was not taken: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Location", "orders/"+order.ID)
		reply(w, http.StatusAccepted, order, nil)
	})
	mux.HandleFunc("GET /orders", func(w http.ResponseWriter, _ *http.Request) {
		n, err := store.Count()
		reply(w, http.StatusOK, map[string]uint64{"stored": n}, err)
	})
	mux.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		record, err := store.Get(r.PathValue("id"))
		if err == nil && record.Received == 0 {
			http.NotFound(w, r)
			return
		}
		reply(w, http.StatusOK, record, err)
	})
	return mux
}

func decode(body io.Reader) (order Order, err error) {
	text, err := io.ReadAll(body)
	if err == nil && len(text) > 0 {
		err = json.Unmarshal(text, &order)
	}
	if order.ID = cmp.Or(order.ID, rand.Text()); err == nil && !validID.MatchString(order.ID) {
		err = errors.New("id must be a letter or digit, then up to 127 of those, dots, dashes and underscores")
	}
	return order, err
}

func reply(w http.ResponseWriter, status int, body any, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone
}
