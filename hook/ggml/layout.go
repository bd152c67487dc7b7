//go:build cgo

package ggml

import (
	"slices"
	"unsafe"
)

// checkLayout has the library build a graph whose every field is known, and
// checks that Tensor, object and traits find those values where they expect.
func checkLayout() error {
	if size := uintptr(c.tensorOverhead.call()); size < unsafe.Sizeof(object{})+unsafe.Sizeof(Tensor{}) {
		return unsupported("its ggml_tensor is too small (%d bytes with its header)", size)
	}
	b := NewBuilder(8)
	defer b.Close()
	graph := b.Reset()
	weight, activation := b.Leaf(F16, 64, 3), b.Leaf(F32, 64, 5, 7)
	result := b.MulMat(weight, activation)
	pooled := b.Max(result, 3)
	view := b.Transpose(result)
	graph.Add(pooled)
	c.setName.call(weight.word(), uintptr(cString("weight")))
	header := (*object)(unsafe.Add(unsafe.Pointer(weight), -int(unsafe.Sizeof(object{}))))

	// Each check may follow only pointers that earlier ones have checked.
	for _, check := range []struct {
		field string
		holds func() bool
	}{
		{"ggml_tensor.type", func() bool { return weight.Type == F16 && result.Type == F32 }},
		{"ggml_tensor.ne", func() bool { return result.Ne == [4]int{3, 5, 7, 1} }},
		{"ggml_tensor.nb", func() bool { return result.Nb == [4]int{4, 12, 60, 420} }},
		{"ggml_tensor.src", func() bool { return result.Src[0] == weight && result.Src[1] == activation }},
		{"ggml_tensor.op", func() bool { return result.Op() == "MUL_MAT" && weight.Op() == "NONE" }},
		{"ggml_tensor.op_params", func() bool { return pooled.Param(1) == 3 && pooled.Param(2) == 1 }},
		{"ggml_tensor.view_src", func() bool { return view.ViewSrc == result && result.ViewSrc == nil }},
		{"ggml_tensor.name", func() bool { return weight.Name() == "weight" }},
		{"ggml_object", func() bool {
			return header.next != nil &&
				unsafe.Add(unsafe.Pointer(header.next), unsafe.Sizeof(object{})) == unsafe.Pointer(activation) &&
				header.next.offset-header.offset == activation.word()-weight.word()
		}},
		{"ggml_cgraph", func() bool {
			found, ok := GraphOf(result)
			return ok && found == graph && slices.Equal(graph.Nodes(), []*Tensor{result, pooled})
		}},
		{"ggml_type_traits", func() bool { return F16.traits().blockLen == 1 && F16.traits().blockSize == 2 }},
		{"ggml_tensor.data", func() bool { return placesData(weight, b.Leaf(F16, 8)) }},
	} {
		if !check.holds() {
			return unsupported("%s is not laid out as in ggml", check.field)
		}
	}
	graphHeaderSize = measureHeader(graph)
	hasComputeFlag = result.flags&flagCompute != 0
	return nil
}

func placesData(t, part *Tensor) bool {
	cpuType := library.lookup("ggml_backend_cpu_buffer_type")
	if !cpuType.present() {
		return false
	}
	buffer := Buffer(c.buftAlloc.call(uintptr(cpuType.call()), 1024))
	defer buffer.Close()
	buffer.Place(t, buffer.Base()+64)
	if t.Buffer != buffer || t.Data != buffer.Base()+64 {
		return false
	}
	part.PlaceIn(t, 32)
	return part.Buffer == buffer && part.Data == t.Data+32
}
