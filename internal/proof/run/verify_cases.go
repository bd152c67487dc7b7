//go:build cgo

package run

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rangeprof/rangeprof/hook"
	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/internal/probe"
	"github.com/rangeprof/rangeprof/internal/proof"
	"github.com/rangeprof/rangeprof/internal/proof/measure"
)

const (
	casesPerBatch = 4
	// caseBytes is what a case's weights and its result are each cut down to, in
	// whole tiles of caseRows rows.
	caseBytes, caseRows = 8 << 20, 128
	// loosestLimit stands for any from 1, which a saved matmul cannot have.
	loosestLimit = 0.99
)

// A caseList keeps the first failing matmul of each role, type and batch size. A
// broken kernel fails at every layer, and one case of it is enough.
type caseList struct {
	dir   string
	list  []proof.Case
	kinds map[int][]string // by batch size
}

// A failure is a column that exceeds its limit.
type failure struct {
	*joinedRuns
	want   []float32
	column int
	limit  float64
}

var unsafeInName = regexp.MustCompile(`[^\w.]+|^\.`)

// prepareCaseDir makes the folder for cases, and sees that it takes a file.
func prepareCaseDir(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	// Any name that is free will do.
	if _, err := outfile.Open(filepath.Join(dir, rand.Text()), outfile.New); err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return nil
}

func (b *caseList) add(f failure, pass proof.Pass) error {
	batch := pass.Widest
	kind := f.stats.role + " " + f.stats.Type
	if known := b.kinds[batch]; len(known) == casesPerBatch || slices.Contains(known, kind) {
		return nil
	}
	b.kinds[batch] = append(b.kinds[batch], kind)
	c := proof.Case{Site: f.stats.Name, Batch: pass.Batch, Widest: batch, Test: f.runOf(f.column).test}
	if b.dir != "" {
		saved, err := f.saved()
		if err == nil {
			c.File, err = b.save(saved, fmt.Sprintf("%s-batch%d", unsafeInName.ReplaceAllString(c.Site, "_"), batch))
		}
		if err != nil {
			return fmt.Errorf("--save-case: %w", err)
		}
	}
	b.list = append(b.list, c)
	return nil
}

// save writes the matmul under the first name that is free.
func (b *caseList) save(s *probe.Saved, stem string) (string, error) {
	name := stem + ".gguf"
	for i := 2; ; i++ {
		if err := s.Write(filepath.Join(b.dir, name)); !errors.Is(err, fs.ErrExist) {
			return name, err
		}
		name = fmt.Sprintf("%s-%d.gguf", stem, i)
	}
}

// saved returns the run that the column came from. It keeps the number of tokens,
// which picks the kernel, but of a stack of heads it has only the column's.
func (f failure) saved() (*probe.Saved, error) {
	run := f.runOf(f.column)
	m := f.Matrices[0]
	s := &probe.Saved{Site: f.stats.Name, Limit: min(f.limit, loosestLimit)}
	s.Weights = &probe.Weights{Type: gguf.Type(m.Type), K: m.Width}
	s.F32 = run.f32
	matrices := f.Matrices[f.Uses[f.column]:][:1]
	if run.hasIDs {
		matrices = f.Matrices
		s.Experts = len(f.Matrices)
	}
	var tokens []int // the first column of each
	for c := run.first; c < run.first+run.columns; c += f.Slots {
		if run.hasIDs || f.Uses[c] == f.Uses[f.column] {
			tokens = append(tokens, c)
		}
	}
	first, rows := f.worstRows(max(m.Type.Bytes(m.Width)*len(matrices), 4*len(tokens)*f.Slots))
	// A replay takes all the columns as one. Where the others would hide the one that
	// failed, or have no finite reference, every token is made a copy of its.
	got := f.cut(f.got, tokens, first, rows)
	want := f.cut(f.want, tokens, first, rows)
	if proof.NewColumn(measure.Between(got, want), s.Limit).Outcome < proof.Wrong {
		tokens = slices.Repeat([]int{f.column - f.column%f.Slots}, len(tokens))
	}
	s.Rows = rows
	s.Tokens = len(tokens)
	s.Expected = f.cut(f.want, tokens, first, rows)
	for _, c := range tokens {
		for slot := range f.Shared {
			s.Activation = append(s.Activation, f.Source(c+slot)...)
		}
		if run.hasIDs {
			s.IDs = append(s.IDs, f.Uses[c:][:f.Slots]...)
		}
	}
	var err error
	s.Data, err = readRows(matrices, m.Type, first, rows)
	return s, err
}

// worstRows returns the tile of the column that is furthest off, given the bytes
// that a row takes.
func (f failure) worstRows(rowBytes int) (first, rows int) {
	all := f.Rows()
	step := max(1, caseBytes/rowBytes/caseRows) * caseRows
	worst := -1.0
	for at := 0; at < all; at += step {
		n := min(step, all-at)
		e := measure.Between(f.got[f.column*all+at:][:n], f.want[f.column*all+at:][:n])
		if !e.Finite() {
			return at, n
		}
		if e.Noise > worst {
			first = at
			rows = n
			worst = e.Noise
		}
	}
	return first, rows
}

// cut returns some rows of the columns of some tokens.
func (f failure) cut(values []float32, tokens []int, first, rows int) (part []float32) {
	for _, c := range tokens {
		for slot := range f.Slots {
			part = append(part, values[(c+slot)*f.Rows()+first:][:rows]...)
		}
	}
	return part
}

// testCase returns a matmul's shapes as the constructors of test_mul_mat and
// test_mul_mat_id take them, in llama.cpp's tests/test-backend-ops.cpp.
func testCase(n *hook.Node) string {
	a := n.Src[0]
	b := n.Src[1]
	types := enumName(a.Type) + ", " + enumName(b.Type)
	if n.IsMulMatID() {
		return fmt.Sprintf("test_mul_mat_id(%s, %d, %d, %t, %d, %d, %d)",
			types, a.Ne[2], n.Ne[1], b.Ne[1] == 1, a.Ne[1], n.Ne[2], a.Ne[0])
	}
	return fmt.Sprintf("test_mul_mat(%s, %d, %d, %d, {%d, %d}, {%d, %d})",
		types, a.Ne[1], b.Ne[1], a.Ne[0], a.Ne[2], a.Ne[3], b.Ne[2]/a.Ne[2], b.Ne[3]/a.Ne[3])
}

// enumName returns the type as ggml's source spells it.
func enumName(t ggml.Type) string { return "GGML_TYPE_" + strings.ToUpper(t.String()) }
