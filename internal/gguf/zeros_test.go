package gguf

import (
	"bytes"
	"slices"
	"testing"
)

func TestZerosAcrossTwoMatricesAreAnIncompleteDownload(t *testing.T) {
	matrix := func(name string) Tensor { return Tensor{Name: name, Shape: []int64{256, 100}} }
	whole := written(t, nil, matrix("a"), matrix("b"), Tensor{Name: "norm", Shape: []int64{256}}, matrix("c"))
	tensors := open(t, whole).Tensors
	for from, incomplete := range map[int64]bool{
		tensors[3].Offset: false, tensors[1].Offset + 1: false, tensors[1].Offset: true, tensors[0].Offset + 9: true,
	} {
		content := slices.Clone(whole)
		copy(content[tensors[0].Offset:], bytes.Repeat([]byte{1}, len(content)))
		clear(content[from:])
		if err := open(t, content).CheckZeros(); (err != nil) != incomplete {
			t.Errorf("zeros from byte %d give %v", from, err)
		}
	}
}

func TestZerosAcrossExpertsOrInTheMiddleAreAnIncompleteDownload(t *testing.T) {
	matrix := func(name string) Tensor { return Tensor{Name: name, Shape: []int64{256, 100}} }
	stack := Tensor{Name: "up_exps.weight", Shape: []int64{256, 10, 4}}
	whole := written(t, nil, matrix("a"), matrix("b"), matrix("c"), matrix("d"), stack)
	tensors := open(t, whole).Tensors
	end := int64(len(whole))
	expert := tensors[4].Size / 4
	for zeros, incomplete := range map[[2]int64]bool{
		{end - expert, end}:                    false,
		{end - 2*expert, end}:                  true,
		{tensors[1].Offset, tensors[3].Offset}: false,
		{tensors[1].Offset, tensors[4].Offset}: true,
	} {
		content := slices.Clone(whole)
		copy(content[tensors[0].Offset:], bytes.Repeat([]byte{1}, len(content)))
		clear(content[zeros[0]:zeros[1]])
		if err := open(t, content).CheckZeros(); (err != nil) != incomplete {
			t.Errorf("zeros in bytes %d give %v", zeros, err)
		}
	}
}
