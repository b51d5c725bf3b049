package etcd_test

import (
	"context"
	"net/http"

	"github.com/lastcall/lastcall"
	"github.com/lastcall/lastcall/httpdrain"
	"github.com/lastcall/lastcall/registry"
	"github.com/lastcall/lastcall/registry/etcd"
)

func Example() {
	lastcall.Main(lastcall.Options{}, func(_ context.Context, app *lastcall.App) error {
		shared, err := etcd.New(etcd.Options{Endpoints: []string{"localhost:2379"}})
		if err != nil {
			return err
		}
		reg := registry.New(registry.Options{
			DataDir: "data",
			Cluster: registry.ClusterOptions{Etcd: shared, URL: "http://localhost:8761/eureka"},
		})
		app.Add(lastcall.Workers, "registry", reg)
		app.Add(lastcall.Servers, "http", httpdrain.New(&http.Server{Addr: "localhost:8761", Handler: reg}))
		return nil
	})
}
