package lastcalltest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/lastcall/lastcall"
	"github.com/lastcall/lastcall/lastcalltest"
)

func TestServiceClosesItsStore(t *testing.T) {
	closed := false
	app := lastcalltest.Start(t, lastcall.Options{}, func(_ context.Context, app *lastcall.App) error {
		app.Defer("store", func() error { closed = true; return nil })
		return nil
	})

	report := app.StopCleanly()
	if !closed || report.Outcomes[0].Name != "store" {
		t.Errorf("the store was not closed: %+v", report)
	}
}

func ExampleCheckComponent() {
	err := lastcalltest.CheckComponent(func() lastcalltest.Subject {
		return lastcalltest.Subject{
			Component: lastcall.Func(func(intake, _ context.Context) error {
				<-intake.Done()
				return nil
			}),
		}
	})
	fmt.Println(err)
	// Output: <nil>
}
