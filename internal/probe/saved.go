package probe

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/outfile"
)

// The keys and tensors of a saved matmul.
const (
	savedFormat = 1

	keyFormat = "rangeprof.case.format"
	keySite   = "rangeprof.case.site"
	keyLimit  = "rangeprof.case.max_nmse"
	keyF32    = "rangeprof.case.f32_accumulator"

	tensorWeights    = "weights"
	tensorActivation = "activation"
	tensorIDs        = "ids"
	tensorExpected   = "expected"

	typeI32 gguf.Type = 26
)

// A Saved matmul is one that a model gave, with the result that it should have.
type Saved struct {
	Matmul
	Expected []float32
	Site     string
	Limit    float64 // the NMSE that it was allowed; 0 means DefaultLimit
}

// Kernel returns the kernel that computes the matmul.
func (s *Saved) Kernel() Kernel {
	k := Kernel{Op: MulMat, Type: s.Type, Tokens: s.Tokens, K: s.K, Rows: s.Rows}
	if s.Experts > 0 {
		k.Op = MulMatID
	}
	return k
}

func (s *Saved) validate() error {
	if err := s.Matmul.validate(); err != nil {
		return err
	}
	switch {
	case len(s.Expected) != s.Results()*s.Rows:
		return fmt.Errorf("the expected result has %d values, not %d", len(s.Expected), s.Results()*s.Rows)
	case !Compare(s.Expected, s.Expected, 0).Measured():
		return errors.New("the expected result has NaN or inf, so no result could match it; " +
			"the fault lies before this matmul")
	case !(s.Limit >= 0 && s.Limit < 1):
		return fmt.Errorf("its limit on the NMSE is %g, and must be from 0 to below 1", s.Limit)
	}
	return nil
}

// tensors returns the file's tensors, shaped as ggml's ops take them.
func (s *Saved) tensors() []gguf.Tensor {
	k := int64(s.K)
	rows := int64(s.Rows)
	tokens := int64(s.Tokens)
	if s.Experts == 0 {
		return []gguf.Tensor{
			{Name: tensorWeights, Type: s.Type, Shape: []int64{k, rows}},
			{Name: tensorActivation, Shape: []int64{k, tokens}},
			{Name: tensorExpected, Shape: []int64{rows, tokens}},
		}
	}
	return []gguf.Tensor{
		{Name: tensorWeights, Type: s.Type, Shape: []int64{k, rows, int64(s.Experts)}},
		{Name: tensorActivation, Shape: []int64{k, int64(s.Columns()), tokens}},
		{Name: tensorExpected, Shape: []int64{rows, int64(s.Slots()), tokens}},
		{Name: tensorIDs, Type: typeI32, Shape: []int64{int64(s.Slots()), tokens}},
	}
}

// Write saves the matmul as a GGUF file. It replaces no file, and leaves none
// if it fails.
func (s *Saved) Write(path string) error {
	if err := s.validate(); err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	metadata := []gguf.Entry{
		{Key: keyFormat, Value: uint32(savedFormat)},
		{Key: keySite, Value: s.Site},
		{Key: keyLimit, Value: s.Limit},
		{Key: keyF32, Value: s.F32},
	}
	contents := map[string]any{
		tensorWeights:    s.Data,
		tensorActivation: s.Activation,
		tensorExpected:   s.Expected,
		tensorIDs:        s.IDs,
	}
	err := outfile.Write(path, outfile.New, func(file *os.File) error {
		return gguf.Write(file, metadata, s.tensors(), func(t gguf.Tensor, w io.Writer) error {
			return binary.Write(w, binary.LittleEndian, contents[t.Name])
		})
	})
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	return nil
}

// ReadSaved reads a file that [Saved.Write] wrote.
func ReadSaved(path string) (*Saved, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	format, ok := file.Int(keyFormat)
	switch {
	case !ok:
		return nil, fmt.Errorf("%s is not a saved matmul; name a file from verify --save-case", path)
	case format != savedFormat:
		return nil, fmt.Errorf("%s is a saved matmul of format %d; replay it with the rangeprof that wrote it",
			path, format)
	}
	s, err := readSaved(file)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; save it again", path, err)
	}
	return s, nil
}

func readSaved(file *gguf.Model) (*Saved, error) {
	weights, _ := file.Tensor(tensorWeights)
	activation, _ := file.Tensor(tensorActivation)
	if len(weights.Shape) < 2 || len(activation.Shape) < 2 {
		return nil, errors.New("it lacks a matrix of weights or of activations")
	}
	s := &Saved{Matmul: Matmul{
		Weights: &Weights{
			Type: weights.Type,
			K:    int(weights.Shape[0]),
			Rows: int(weights.Shape[1]),
			Data: make([]byte, weights.Size),
		},
		Tokens: int(activation.Shape[len(activation.Shape)-1]),
	}}
	s.Site, _ = file.Text(keySite)
	s.Limit, _ = file.Float(keyLimit)
	s.F32, _ = file.Bool(keyF32)
	err := errors.Join(
		file.ReadTensorAt(tensorWeights, s.Data, 0),
		readValues(file, tensorActivation, &s.Activation),
		readValues(file, tensorExpected, &s.Expected))
	if len(weights.Shape) > 2 && err == nil {
		s.Experts = int(weights.Shape[2])
		err = readValues(file, tensorIDs, &s.IDs)
	}
	if err == nil {
		err = s.validate()
	}
	if err != nil {
		return nil, err
	}
	for _, want := range s.tensors() {
		t, _ := file.Tensor(want.Name)
		if t.Type != want.Type || !slices.Equal(t.Shape, want.Shape) {
			return nil, fmt.Errorf("%s is %s %d, not %s %d", want.Name, t.Type, t.Shape, want.Type, want.Shape)
		}
	}
	return s, nil
}

func readValues[T float32 | int32](file *gguf.Model, name string, values *[]T) error {
	t, _ := file.Tensor(name)
	data := make([]byte, t.Size)
	if err := file.ReadTensorAt(name, data, 0); err != nil {
		return err
	}
	*values = make([]T, len(data)/binary.Size(T(0)))
	_, err := binary.Decode(data, binary.LittleEndian, *values)
	return err
}

// A Replay describes a saved matmul without its tensors.
type Replay struct {
	Kernel
	Path, Site string
	MaxAbs     float64 // of its activation's finite elements
	Limit      float64
}

// ReplayOf checks a saved matmul, and describes it.
func ReplayOf(path string) (Replay, error) {
	s, err := ReadSaved(path)
	if err != nil {
		return Replay{}, err
	}
	r := Replay{Kernel: s.Kernel(), Path: path, Site: s.Site, Limit: cmp.Or(s.Limit, DefaultLimit)}
	for _, v := range s.Activation {
		if finite(v) {
			r.MaxAbs = max(r.MaxAbs, math.Abs(float64(v)))
		}
	}
	return r, nil
}

// Replay makes the trial that scores a saved matmul.
func (*Source) Replay(r Replay) (Trial[Score], error) {
	s, err := ReadSaved(r.Path)
	if err != nil {
		return nil, err
	}
	return func(_ Target, m Multiplier) Score {
		got, err := m.Multiply(&s.Matmul)
		if err != nil {
			return ScoreOfError(err)
		}
		return Compare(got, s.Expected, r.Limit)
	}, nil
}
