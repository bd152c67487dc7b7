//go:build cgo

package ggml

// Versions are what the loaded library says of itself. Unlike a build number, they survive
// a shallow clone and a copy of the libraries. Each is empty in a build that does not tell.
type Versions struct {
	Llama, GGML string // such as 1.0.0
	// Commit is of the repository that ggml was built in, which can be a packager's.
	// It ends in -dirty if that had changes.
	Commit string
}

// AskVersions asks the loaded library.
func AskVersions() Versions {
	ask := func(name string) string {
		f := library.lookup(name)
		if !f.present() || f.call().string() == "unknown" {
			return ""
		}
		return f.call().string()
	}
	return Versions{Llama: ask("llama_version"), GGML: ask("ggml_version"), Commit: ask("ggml_commit")}
}
