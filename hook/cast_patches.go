//go:build cgo

package hook

import "github.com/rangeprof/rangeprof/hook/ggml"

// A convolutionAxis is one spatial dimension of an IM2COL or an IM2COL_3D.
type convolutionAxis struct {
	kernel, input, output     int // lengths
	stride, padding, dilation int
}

// at returns where in the input a kernel's element k falls for the output o, and
// whether that is inside it.
func (a convolutionAxis) at(o, k int) (int, bool) {
	i := o*a.stride + k*a.dilation - a.padding
	return i, i >= 0 && i < a.input
}

// axesOf returns the width, height and depth of a node that makes patches.
func axesOf(n *ggml.Tensor) (axes [3]convolutionAxis) {
	// The parameters are the strides, the paddings and the dilations. IM2COL has two
	// of each, and then whether it has a height.
	each, used := 2, 1+int(n.Param(6))
	if n.Op() == "IM2COL_3D" {
		each, used = 3, 3
	}
	for d := range axes {
		a := convolutionAxis{kernel: 1, input: 1, output: 1, stride: 1, dilation: 1}
		if d < used {
			a.kernel = n.Src[0].Ne[d]
			a.input = n.Src[1].Ne[d]
			a.stride = int(n.Param(d))
			a.padding = int(n.Param(each + d))
			a.dilation = int(n.Param(2*each + d))
			a.output = (a.input+2*a.padding-a.dilation*(a.kernel-1)-1)/a.stride + 1
		}
		axes[d] = a
	}
	return axes
}

// patchesOf returns in f32 what an IM2COL or IM2COL_3D makes of its input: for
// each place of the output, the values under the kernel, channel by channel.
func patchesOf(n *ggml.Tensor, input []float32) []float32 {
	axes := axesOf(n)
	channels := n.Ne[0] / (axes[0].kernel * axes[1].kernel * axes[2].kernel)
	patches := make([]float32, n.Ne[0]*n.Columns())
	for i := range patches {
		place, element := i/n.Ne[0], i%n.Ne[0]
		offset, size, inside := 0, 1, true
		for _, a := range axes {
			at, ok := a.at(place%a.output, element%a.kernel)
			inside = inside && ok
			offset += at * size
			size *= a.input
			place /= a.output
			element /= a.kernel
		}
		if inside { // what is left of place is the image, and of element the channel
			patches[i] = input[(place*channels+element)*size+offset]
		}
	}
	return patches
}
