package config_test

import (
	"fmt"
	"log"
	"time"

	"github.com/lastcall/lastcall/config"
)

func Example() {
	cfg, err := config.Load(config.Options{
		Dir:  "testdata/orders",
		Env:  []string{"DB_PASSWORD=hunter2", "ORDERS_BATCH_SIZE=50"},
		Args: []string{"--spring.profiles.active=prod"},
	})
	if err != nil {
		log.Fatal(err)
	}

	orders := struct {
		BatchSize int
		Timeout   time.Duration
		MaxUpload config.Size
		Database  string
		Regions   []string
	}{MaxUpload: 1 << 20} // the defaults
	if err := cfg.Bind("orders", &orders); err != nil {
		log.Fatal(err)
	}

	for _, s := range cfg.Settings() {
		fmt.Println(s)
	}
	for _, w := range cfg.Warnings("orders") {
		fmt.Println(w)
	}
	// Output:
	// orders.batch-size = 50 (environment variable ORDERS_BATCH_SIZE)
	// orders.database = postgres://orders:******@localhost/orders (testdata/orders/application.yml:4)
	// orders.max-upload = 1MB (default)
	// orders.regions = eu,us (testdata/orders/application.yml:5)
	// orders.timeout = 1m30s (testdata/orders/application.yml:10)
	// testdata/orders/application.yml:6: orders.max-uplaod: unknown key; the nearest known key is orders.max-upload
}

func ExampleConfig_Errorf() {
	cfg, err := config.Load(config.Options{NoSearch: true, Args: []string{"--server.ssl.keyStoreType=JKS"}})
	if err != nil {
		log.Fatal(err)
	}
	if kind, _, _ := cfg.Lookup("server.ssl.key-store-type"); kind == "JKS" {
		fmt.Println(cfg.Errorf("server.ssl.key-store-type", "expected PKCS12, not %s", kind))
	}
	// Output: command line: server.ssl.key-store-type: expected PKCS12, not JKS
}

func ExampleKeys() {
	type server struct {
		Port        int
		IdleTimeout time.Duration
		ContextPath string `config:"servlet.context-path"`
	}
	for _, s := range config.Keys("server", server{Port: 8080, IdleTimeout: 20 * time.Second}) {
		fmt.Printf("%s %q\n", s.Key, s.Value)
	}
	// Output:
	// server.idle-timeout "20s"
	// server.port "8080"
	// server.servlet.context-path ""
}
