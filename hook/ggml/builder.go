//go:build cgo

package ggml

// A Builder makes the tensors of a small graph. It holds only their
// descriptions: give each one its memory with [Buffer.Place].
type Builder struct {
	context uintptr
	tensors int
}

// NewBuilder returns a builder with room for one graph of that many tensors.
func NewBuilder(tensors int) *Builder {
	size := uintptr(tensors)*uintptr(c.tensorOverhead.call()) + uintptr(c.graphOverhead.call(uintptr(tensors), 0))
	params := blob{uint64(size), 0, 1} // struct ggml_init_params: mem_size, mem_buffer, no_alloc
	return &Builder{uintptr(c.init.callStruct(&params)), tensors}
}

// Reset forgets every tensor and graph made so far, and starts a new graph.
func (b *Builder) Reset() Graph {
	c.reset.call(b.context)
	return Graph(c.newGraph.call(b.context, uintptr(b.tensors), 0))
}

// Close frees the builder and what it made.
func (b *Builder) Close() { c.free.call(b.context) }

// Leaf returns a contiguous tensor. Dimensions that are left out are 1.
func (b *Builder) Leaf(t Type, ne ...int) *Tensor {
	shape := [4]uintptr{1, 1, 1, 1}
	for i, n := range ne {
		shape[i] = uintptr(n)
	}
	return c.newTensor.call(b.context, uintptr(t), shape[0], shape[1], shape[2], shape[3]).tensor()
}

// Square returns t², element by element.
func (b *Builder) Square(t *Tensor) *Tensor { return c.sqr.call(b.context, t.word()).tensor() }

// Sum returns the sum of each column.
func (b *Builder) Sum(t *Tensor) *Tensor { return c.sumRows.call(b.context, t.word()).tensor() }

// Cast returns a contiguous copy of t in another type.
func (b *Builder) Cast(t *Tensor, to Type) *Tensor {
	return c.cast.call(b.context, t.word(), uintptr(to)).tensor()
}

// Pad returns t with n zeros after each column.
func (b *Builder) Pad(t *Tensor, n int) *Tensor {
	return c.pad.call(b.context, t.word(), uintptr(n), 0, 0, 0).tensor()
}

// Transpose returns a view of t with its first two dimensions swapped.
func (b *Builder) Transpose(t *Tensor) *Tensor { return c.transpose.call(b.context, t.word()).tensor() }

// MulMat returns the MUL_MAT of a weight and an activation.
func (b *Builder) MulMat(weight, activation *Tensor) *Tensor {
	return c.mulMat.call(b.context, weight.word(), activation.word()).tensor()
}

// Gather returns the columns of t that ids names, as f32.
func (b *Builder) Gather(t, ids *Tensor) *Tensor {
	return c.getRows.call(b.context, t.word(), ids.word()).tensor()
}

// Scale returns t times a factor.
func (b *Builder) Scale(t *Tensor, factor float32) *Tensor {
	return c.scale.callFloats(factor, 0, b.context, t.word()).tensor()
}

// Exp returns e to the power of each element.
func (b *Builder) Exp(t *Tensor) *Tensor { return c.exp.call(b.context, t.word()).tensor() }

// Tanh returns the hyperbolic tangent of each element.
func (b *Builder) Tanh(t *Tensor) *Tensor { return c.tanh.call(b.context, t.word()).tensor() }

// Mul returns t times u, element by element.
func (b *Builder) Mul(t, u *Tensor) *Tensor {
	return c.mul.call(b.context, t.word(), u.word()).tensor()
}

// SoftMax returns the softmax of each column of t*scale + mask. A sink, one
// more logit that takes its share and is dropped, may be nil, as may the mask.
func (b *Builder) SoftMax(t, mask, sink *Tensor, scale float32) *Tensor {
	result := c.softMax.callFloats(scale, 0, b.context, t.word(), mask.word()).tensor()
	result.Src[2] = sink // as ggml_soft_max_add_sinks, which older builds lack
	return result
}

// View returns a tensor that looks at t's memory from a byte offset on, with another shape and strides.
func (b *Builder) View(t *Tensor, offset int, ne, nb [4]int) *Tensor {
	view := c.view.call(b.context, t.word(), 1, uintptr(offset)).tensor()
	view.Ne = ne
	view.Nb = nb
	return view
}

// Copy returns a contiguous copy of t.
func (b *Builder) Copy(t *Tensor) *Tensor { return c.cont.call(b.context, t.word()).tensor() }

// Concat returns each column of t followed by that of u.
func (b *Builder) Concat(t, u *Tensor) *Tensor {
	return c.concat.call(b.context, t.word(), u.word(), 0).tensor()
}

// ReLU returns t with zeros for all that is not positive.
func (b *Builder) ReLU(t *Tensor) *Tensor { return c.relu.call(b.context, t.word()).tensor() }

// Clamp returns t held between two limits. It may overwrite t.
func (b *Builder) Clamp(t *Tensor, least, most float32) *Tensor {
	return c.clamp.callFloats(least, most, b.context, t.word()).tensor()
}

// Argmax returns the index of a largest element of each column. On CUDA and Metal that is -1 if no
// element is above the lowest f32.
func (b *Builder) Argmax(t *Tensor) *Tensor { return c.argmax.call(b.context, t.word()).tensor() }

// Argsort returns the indices of each column's elements, largest first.
func (b *Builder) Argsort(t *Tensor) *Tensor { return c.argsort.call(b.context, t.word(), 1).tensor() }

// Max returns the largest of each run of n elements in each column. It may
// step over a NaN.
func (b *Builder) Max(t *Tensor, n int) *Tensor { return b.pool(t, 0, n) }

// Mean returns the mean of each run of n elements in each column.
func (b *Builder) Mean(t *Tensor, n int) *Tensor { return b.pool(t, 1, n) }

func (b *Builder) pool(t *Tensor, op uintptr, n int) *Tensor {
	return c.pool2D.callFloats(0, 0, b.context, t.word(), op, uintptr(n), 1, uintptr(n), 1).tensor()
}
