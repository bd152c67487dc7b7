package hub

import (
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	for _, c := range []struct{ files, quant, want string }{
		{"m-F16.gguf m-Q8_0.gguf m-Q4_K_M.gguf", "", "m-Q4_K_M.gguf"},
		{"m-F16.gguf m.q8_0.gguf", "", "m.q8_0.gguf"},
		{"README.md imatrix.gguf mmproj-Q8_0.gguf mtp-m-Q4_K_M.gguf m-IQ2_M.gguf z.gguf", "", "m-IQ2_M.gguf"},
		{"m-BF16.gguf mmproj-F16.gguf m-F16.gguf", "f16", "m-F16.gguf"},
		{"m-Q4_K_M.gguf m-IQ4_K.gguf", "Q4_K", ""},
		{"m-UD-Q4_K_XL.gguf", "UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"},
		{"x/m-Q6_K-00002-of-00002.gguf x/m-Q6_K-00001-of-00002.gguf", "Q6_K", "x/m-Q6_K-00001-of-00002.gguf"},
	} {
		if got := choose(strings.Fields(c.files), c.quant); got != c.want {
			t.Errorf("%q of %s: got %q, want %q", c.quant, c.files, got, c.want)
		}
	}
}
