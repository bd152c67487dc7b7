//go:build !gpu

package adapter

const software = true
