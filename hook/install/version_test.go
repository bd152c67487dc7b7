package install

import "testing"

func TestGGMLsVersionComesFromItsLibrary(t *testing.T) {
	for _, c := range []struct{ file, code, want string }{
		{"libggml-base.so", "\x00unknown\x001.0.0\x00f5e6915-dirty\x00", "1.0.0 f5e6915"},
		{"libggml-base.so", "\x000.9.4\x00unknown\x00", "0.9.4 "},
		{"libggml-base.so.1.1.0", "strings in another order", "1.1.0 "},
		{"libggml-base.so", "no version", " "},
	} {
		files := []string{"libllama.so", "libggml.so", c.file + " = " + c.code}
		if c.file != "libggml-base.so" {
			files = append(files, "libggml-base.so -> "+c.file)
		}
		version, commit := find(t, Options{Dir: tree(t, files...)}).GGMLVersion()
		if got := version + " " + commit; got != c.want {
			t.Errorf("%s with %q: got %q, want %q", c.file, c.code, got, c.want)
		}
	}
}
