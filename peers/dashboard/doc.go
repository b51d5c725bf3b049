// Package dashboard tests the registry's dashboard in a real headless Chromium.
package dashboard
