// Package devices runs the trials of package probe on ggml's backends and on
// our WebGPU kernel.
//
// It does so in a child process, since ggml aborts on what it dislikes and a
// driver can crash. That costs only the result that was under way: it is marked
// as failed, and a new child goes on from the next.
package devices
