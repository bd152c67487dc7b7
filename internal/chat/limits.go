package chat

import (
	"fmt"
	"runtime/metrics"
	"time"
)

// limits bound a template, which is a program from a stranger's file. The sizes are
// in bytes. Each limit comes on top of what the chat's own size calls for.
type limits struct {
	time         time.Duration
	memory, text int
}

// Real templates take milliseconds, and write some kilobytes of their own.
var defaultLimits = limits{time: 5 * time.Second, memory: 128 << 20, text: 1 << 20}

// run returns what render returns, or an error if it exceeds a limit. The
// library cannot be interrupted, so render is then left running.
func (l limits) run(chatBytes int, render func() (string, error)) (string, error) {
	type result struct {
		text string
		err  error
	}
	// The heap doubles between collections, and a template copies its text many times.
	mostMemory := 3*memoryInUse() + l.memory + 64*chatBytes
	done := make(chan result, 1)
	go func() {
		text, err := render()
		done <- result{text, err}
	}()
	deadline := time.After(l.time + time.Duration(chatBytes)*10*time.Microsecond)
	ticks := time.Tick(2 * time.Millisecond)
	for {
		select {
		case r := <-done:
			if len(r.text) > l.text+8*chatBytes {
				return "", fmt.Errorf("it writes %d bytes for a chat of about %d", len(r.text), chatBytes)
			}
			return r.text, r.err
		case <-ticks:
			if memoryInUse() > mostMemory {
				return "", fmt.Errorf("it takes more than %d MiB of memory", l.memory>>20)
			}
		case <-deadline:
			return "", fmt.Errorf("it has not ended after %v", l.time)
		}
	}
}

// memoryInUse counts stacks too, since a stack's overflow cannot be recovered from.
func memoryInUse() int {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
