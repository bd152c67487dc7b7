package synth

import (
	"encoding/binary"
	"io"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/rangeprof/rangeprof/internal/gguf"
)

// encodings holds, for each type, its general.file_type and a function that
// appends one block. The layouts are those of ggml-common.h.
var encodings = map[gguf.Type]struct {
	fileType uint32
	encode   func(p []byte, block []float32) []byte
}{
	gguf.F32:  {0, appendF32},
	gguf.F16:  {1, func(p []byte, x []float32) []byte { return appendHalf(p, x[0]) }},
	gguf.BF16: {32, appendBF16},
	gguf.Q8_0: {7, appendQ80},
	gguf.Q4_0: {2, appendQ40},
	gguf.Q4_1: {3, appendQ41},
	gguf.Q4_K: {14, appendQ4K}, // Q4_K_S, the mix nearest to Q4_K throughout
}

func encode(t gguf.Type, values []float32) []byte {
	elements, size := t.Block()
	p := make([]byte, 0, int64(len(values))/elements*size)
	appendBlock := encodings[t].encode
	for block := range slices.Chunk(values, int(elements)) {
		p = appendBlock(p, block)
	}
	return p
}

func appendF32(p []byte, x []float32) []byte {
	return binary.LittleEndian.AppendUint32(p, math.Float32bits(x[0]))
}

func appendHalf(p []byte, x float32) []byte {
	return binary.LittleEndian.AppendUint16(p, float16.Fromfloat32(x).Bits())
}

func appendBF16(p []byte, x []float32) []byte {
	const halfStep = 1 << 15
	return binary.LittleEndian.AppendUint16(p, uint16((math.Float32bits(x[0])+halfStep)>>16))
}

// level returns the whole number of steps, from low to high, that is nearest x.
func level(x, step float32, low, high float64) int {
	steps := math.Round(float64(x / step))
	if math.IsNaN(steps) {
		return 0
	}
	return int(min(max(steps, low), high))
}

// peak returns the value of the largest magnitude, with its sign, or NaN.
func peak(x []float32) float32 {
	low := slices.Min(x)
	if -low > slices.Max(x) {
		return low
	}
	return slices.Max(x)
}

// appendNibbles packs the first half of levels into the low four bits of each
// byte, and the second half into the high four.
func appendNibbles(p []byte, n int, levelOf func(i int) int) []byte {
	for i := range n / 2 {
		p = append(p, byte(levelOf(i)|levelOf(i+n/2)<<4))
	}
	return p
}

func appendQ80(p []byte, x []float32) []byte {
	step := peak(x) / 127
	p = appendHalf(p, step)
	for _, v := range x {
		p = append(p, byte(level(v, step, -127, 127)))
	}
	return p
}

func appendQ40(p []byte, x []float32) []byte {
	step := peak(x) / -8
	return appendNibbles(appendHalf(p, step), len(x), func(i int) int { return level(x[i], step, -8, 7) + 8 })
}

func appendQ41(p []byte, x []float32) []byte {
	low := slices.Min(x)
	step := (slices.Max(x) - low) / 15
	p = appendHalf(appendHalf(p, step), low)
	return appendNibbles(p, len(x), func(i int) int { return level(x[i]-low, step, 0, 15) })
}

// A Q4_K block has eight groups of 32. A weight is its level times the group's
// step, less the group's min. Steps and mins are 6-bit multiples of two f16.
const q4kGroups, q4kGroupSize = 8, 32

func appendQ4K(p []byte, x []float32) []byte {
	var steps, mins [q4kGroups]float32
	for g := range q4kGroups {
		group := x[g*q4kGroupSize:][:q4kGroupSize]
		mins[g] = max(0, -slices.Min(group))
		steps[g] = (slices.Max(group) + mins[g]) / 15
	}
	stepUnit := slices.Max(steps[:]) / 63
	minUnit := slices.Max(mins[:]) / 63
	var stepLevels, minLevels [q4kGroups]byte
	for g := range q4kGroups {
		stepLevels[g] = byte(level(steps[g], stepUnit, 0, 63))
		minLevels[g] = byte(level(mins[g], minUnit, 0, 63))
	}
	p = appendQ4KScales(p, stepUnit, minUnit, stepLevels, minLevels)
	for start := 0; start < len(x); start += 2 * q4kGroupSize {
		p = appendNibbles(p, 2*q4kGroupSize, func(i int) int {
			g := (start + i) / q4kGroupSize
			return level(x[start+i]+minUnit*float32(minLevels[g]), stepUnit*float32(stepLevels[g]), 0, 15)
		})
	}
	return p
}

func appendQ4KScales(p []byte, stepUnit, minUnit float32, steps, mins [q4kGroups]byte) []byte {
	var packed [12]byte
	for g := range 4 {
		packed[g] = steps[g] | steps[g+4]>>4<<6
		packed[g+4] = mins[g] | mins[g+4]>>4<<6
		packed[g+8] = steps[g+4]&15 | mins[g+4]<<4
	}
	return append(appendHalf(appendHalf(p, stepUnit), minUnit), packed[:]...)
}

// writeRandomBlocks writes a matrix a row at a time, as Q4_K blocks of random
// levels. The scales give weights the mean and deviation that randomValues does.
func (s Spec) writeRandomBlocks(t tensor, w io.Writer) error {
	if t.Type != gguf.Q4_K {
		_, err := w.Write(encode(t.Type, s.randomValues(t).values))
		return err
	}
	const levelMean, levelVariance = 7.5, (16*16 - 1) / 12.0 // uniform over 0 to 15
	step := float32(t.deviation / math.Sqrt(levelVariance))
	ones := [q4kGroups]byte{1, 1, 1, 1, 1, 1, 1, 1}
	scales := appendQ4KScales(nil, step, levelMean*step, ones, ones)

	elements, size := t.Type.Block()
	random := s.random(t.Name)
	var row []byte
	for range t.Elements() / t.Shape[0] {
		row = row[:0]
		for range t.Shape[0] / elements {
			row = append(row, scales...)
			for range (int(size) - len(scales)) / 8 {
				row = binary.LittleEndian.AppendUint64(row, random.Uint64())
			}
		}
		if _, err := w.Write(row); err != nil {
			return err
		}
	}
	return nil
}
