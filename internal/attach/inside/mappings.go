//go:build cgo

package inside

import (
	"fmt"
	"os"
	"strings"
)

// A mapping is a file in this process's memory.
type mapping struct {
	from, to uintptr
	path     string
}

func mappings() (list []mapping) {
	text, _ := os.ReadFile("/proc/self/maps") // without it less is known
	for line := range strings.Lines(string(text)) {
		var m mapping
		span, path, isFile := strings.Cut(line, "/")
		if _, err := fmt.Sscanf(span, "%x-%x", &m.from, &m.to); err == nil && isFile {
			m.path = "/" + strings.TrimSuffix(path, "\n")
			list = append(list, m)
		}
	}
	return list
}
