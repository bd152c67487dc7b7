// Package panics turns panics and memory faults into errors. The hook runs inside
// other people's programs, where a fault of its own must cost no more than a profile.
package panics

import (
	"fmt"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
)

// A panicError is a panic, and where it was raised.
type panicError struct {
	cause    any
	location string
}

func (e panicError) Error() string {
	return fmt.Sprintf("rangeprof failed at %s: %v", e.location, e.cause)
}

// Unwrap returns the error that was panicked with, if it was one.
func (e panicError) Unwrap() error {
	err, _ := e.cause.(error)
	return err
}

// Try returns f's error, or one for its panic or memory fault. It does not reach the
// goroutines that f starts.
func Try(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case panicError: // it has been passed on from another goroutine
			err = cause
		default:
			err = panicError{cause, location()}
		}
	}()
	return f()
}

// Catch is Try for a function with no error of its own.
func Catch(f func()) error {
	return Try(func() error {
		f()
		return nil
	})
}

// location returns the line that is panicking. It names no folder, since it goes into a profile.
func location() string {
	const ownFrames = 3 // runtime.Callers, this function and Try's deferred one
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(ownFrames, callers)])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", filepath.Base(frame.File), frame.Line)
		}
	}
}
