package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lastcall/lastcall/metrics"
	"github.com/lastcall/lastcall/pool"
)

func Example() {
	mail := pool.New(pool.Options{Core: 4, Max: 16, Queue: 1000})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders/{id}", func(http.ResponseWriter, *http.Request) {})

	collectors, requests := prometheus.NewRegistry(), metrics.NewHTTP(nil)
	collectors.MustRegister(requests, metrics.Pool("mail", mail))
	mux.Handle("GET /metrics", promhttp.HandlerFor(collectors, promhttp.HandlerOpts{}))
	handler := requests.Wrap(mux)

	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/orders/7", nil))
	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "http_server_requests_seconds_count") || strings.HasPrefix(line, "lastcall_pool_max") {
			fmt.Print(line)
		}
	}
	if err := mail.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// http_server_requests_seconds_count{method="GET",status="200",uri="/orders/{id}"} 1
	// lastcall_pool_max_workers{pool="mail"} 16
}
