//go:build cgo

package attach

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
)

const buildShared = "build it with shared libraries: cmake -B build -DBUILD_SHARED_LIBS=ON && cmake --build build"

// ggmlLibrary matches the names of ggml, and of the usual libraries on top of it.
var ggmlLibrary = regexp.MustCompile(`^lib(ggml|llama|mtmd|whisper|stable-diffusion)`)

// noProfileError says why no column of a program was recorded.
func noProfileError(path string, p *pool) error {
	cause := "neither it nor a child of it ran a matmul through a shared ggml; " +
		"if ggml is linked in statically, " + buildShared
	needs, static := linkage(path)
	switch {
	case p.trouble != "":
		cause = p.trouble
	case len(p.run.Gaps) > 0 && len(p.run.Sites) == 0:
		cause = p.run.Gaps[0].Reason
	case p.run.WarmupTokens > 0:
		cause = "it ran only warm-up batches; give it some work before it ends"
	case static:
		cause = "it is linked statically, so LD_PRELOAD cannot hook it; " + buildShared
	case slices.ContainsFunc(needs, ggmlLibrary.MatchString):
		cause = "it ran no matmul; give it some work before it ends"
	}
	return fmt.Errorf("there is no profile of %s: %s", filepath.Base(path), cause)
}

// linkage returns the libraries that a program needs. A script needs none.
func linkage(path string) (needs []string, static bool) {
	f, err := elf.Open(path)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	needs, _ = f.ImportedLibraries() // a damaged table reads as an empty one
	return needs, !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
