//go:build !linux && !darwin

package outfile

// FreeBytes does not know the room on a disk here.
func (*Draft) FreeBytes() (free int64, known bool) { return 0, false }
