//go:build gpu

package testenv

import "testing"

// GPU gives the settings under which device tests run: with the gpu tag none,
// so that they use the machine's own.
func GPU(testing.TB) []string { return nil }
