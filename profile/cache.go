package profile

// A Cached is how an attention site keeps its keys or its values between batches.
type Cached struct {
	Type     string `json:"type"`      // ggml's name, such as q8_0
	HeadSize int    `json:"head_size"` // 0 if it is not known
}
