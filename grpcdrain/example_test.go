package grpcdrain_test

import (
	"context"

	"github.com/lastcall/lastcall"
	"github.com/lastcall/lastcall/grpcdrain"
)

func Example() {
	var srv grpcdrain.GRPC // from grpc.NewServer, with its services registered
	lastcall.Main(lastcall.Options{}, func(_ context.Context, app *lastcall.App) error {
		app.Add(lastcall.Servers, "grpc", grpcdrain.New(srv, "localhost:9090"))
		return nil
	})
}
