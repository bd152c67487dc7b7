//go:build cgo && unix

package main

import "testing"

func TestProofs(t *testing.T) { engineScripts(t, "testdata/proof") }
