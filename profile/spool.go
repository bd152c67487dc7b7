package profile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// A spool is spoolMagic and then frames, so that any first part of it can be
// read. A frame is its type, its payload's length, a CRC-32 of those five
// bytes, and the payload.
const (
	spoolMagic  = "\x89rangeprof spool\n"
	frameHeader = 9

	frameFacts   = 'F' // a Run less its prompts, as JSON in zstd; it replaces the one before
	framePrompts = 'P' // likewise, of which only the prompts count
	frameSites   = 'S' // likewise, whose sites are added to those of the last facts
	frameBatch   = 'B' // a record-batch message

	// spoolRoom bounds the JSON of the frames that are read, in bytes. Two of them
	// have the sites, which take at most a few MiB.
	spoolRoom = arrowfile.MaxFooter + 8<<20
	valueCost = arrowfile.MaxFooter / maxValues // what a value counts for there, at least

	// unsealed is Run.Stopped for a spool that gives no reason of its own.
	unsealed = "the run ended before its profile was sealed"
)

func appendFrameHeader(dst []byte, typ byte, length int) []byte {
	header := binary.LittleEndian.AppendUint32([]byte{typ}, uint32(length))
	return binary.LittleEndian.AppendUint32(append(dst, header...), crc32.ChecksumIEEE(header))
}

// spoolFrames are the payloads of a spool's whole frames, less those that a later
// one replaces. A run sends its facts every second, so decoding them all would
// take minutes after a long one.
type spoolFrames struct {
	facts, prompts []arrowfile.Span // at most one of each
	sites, batches []arrowfile.Span
}

func findFrames(r io.ReaderAt, size int64) (f spoolFrames, err error) {
	header := make([]byte, frameHeader)
	for at := int64(len(spoolMagic)); at+frameHeader <= size; {
		if _, err := r.ReadAt(header, at); err != nil {
			return f, err
		}
		typ := header[0]
		length := binary.LittleEndian.Uint32(header[1:])
		intact := bytes.Equal(header, appendFrameHeader(nil, typ, int(length)))
		if !intact || length == 0 || length > arrowfile.MaxFooter {
			return f, arrowfile.Damaged("no frame starts at byte %d of the spool", at)
		}
		payload := arrowfile.Span{Offset: at + frameHeader, Length: int64(length)}
		at = payload.Offset + payload.Length
		if at > size {
			break
		}
		switch typ {
		case frameBatch:
			f.batches = append(f.batches, payload)
		case frameSites:
			f.sites = append(f.sites, payload)
		case framePrompts:
			f.prompts = append(f.prompts[:0], payload)
		case frameFacts:
			f.facts = append(f.facts[:0], payload)
			f.sites = f.sites[:0]
		default:
			return f, fmt.Errorf("its spool has the unknown frame %q; use the rangeprof that wrote it", typ)
		}
	}
	return f, nil
}

// readSpool returns the facts and the record batches of a spool's whole frames.
func readSpool(r io.ReaderAt, size int64) (run Run, batches []arrowfile.Span, err error) {
	frames, err := findFrames(r, size)
	if err != nil {
		return run, nil, err
	}
	z, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(arrowfile.MaxFooter))
	if err != nil {
		return run, nil, err
	}
	defer z.Close()
	run.Format = Format
	room := spoolRoom
	for i, span := range slices.Concat(frames.facts, frames.sites, frames.prompts) {
		text, err := readFrame(r, span, z)
		if err != nil {
			return run, nil, err
		}
		room -= max(len(text), valueCost*countValues(text))
		if room < 0 || len(run.Sites) > maxListed {
			return run, nil, arrowfile.Damaged("the spool's facts are larger than any run's")
		}
		part, _, err := decodeRun(text)
		if err != nil {
			return run, nil, err
		}
		switch {
		case i < len(frames.facts):
			run = part
		case i < len(frames.facts)+len(frames.sites):
			run.Sites = append(run.Sites, part.Sites...)
		default:
			run.Prompts = part.Prompts
			run.Format = part.Format // the prompts come before the first facts
		}
	}
	if run.Stopped == "" {
		run.Stopped = unsealed
	}
	return run, frames.batches, run.checkLimits()
}

func readFrame(r io.ReaderAt, span arrowfile.Span, z *zstd.Decoder) ([]byte, error) {
	packed := make([]byte, span.Length)
	if _, err := r.ReadAt(packed, span.Offset); err != nil {
		return nil, err
	}
	text, err := z.DecodeAll(packed, nil)
	if err != nil {
		return nil, arrowfile.Damaged("the spool's facts cannot be read: %v", err)
	}
	return text, nil
}
