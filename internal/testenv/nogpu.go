//go:build !gpu

package testenv

import "testing"

// GPU gives the settings under which device tests run: lavapipe's, unless the
// gpu tag asks for the machine's own GPU.
func GPU(t testing.TB) []string {
	t.Helper()
	return Lavapipe(t)
}
