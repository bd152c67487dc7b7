package profile

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/rangeprof/rangeprof/profile/internal/arrowfile"
)

// A spool is spoolMagic and then frames, so that any first part of it can be
// read. A frame is its type, its payload's length, a CRC-32 of those five
// bytes, and the payload.
const (
	spoolMagic  = "\x89rangeprof spool\n"
	frameHeader = 9

	frameFacts = 'F' // a change, as JSON in zstd
	frameSites = 'S' // likewise, of which only the sites count
	frameBatch = 'B' // a record-batch message

	// unsealed is Run.Stopped for a spool that gives no reason of its own.
	unsealed = "the run ended before its profile was sealed"
)

// A change brings a spool's facts up to date. Run's sites and prompts replace
// those from the given indices on.
type change struct {
	FirstSite   int `json:"first_site"`
	FirstPrompt int `json:"first_prompt"`
	Run         Run `json:"run"`
}

func appendFrameHeader(dst []byte, typ byte, length int) []byte {
	header := binary.LittleEndian.AppendUint32([]byte{typ}, uint32(length))
	return binary.LittleEndian.AppendUint32(append(dst, header...), crc32.ChecksumIEEE(header))
}

// readSpool returns the facts and the record batches of a spool's whole frames.
func readSpool(r io.ReaderAt, size int64) (run Run, batches []arrowfile.Span, err error) {
	z, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(arrowfile.MaxFooter))
	if err != nil {
		return run, nil, err
	}
	defer z.Close()
	run.Format = Format
	header := make([]byte, frameHeader)
	for at := int64(len(spoolMagic)); at+frameHeader <= size; {
		if _, err := r.ReadAt(header, at); err != nil {
			return run, nil, err
		}
		typ, length := header[0], binary.LittleEndian.Uint32(header[1:])
		if string(header) != string(appendFrameHeader(nil, typ, int(length))) || length > arrowfile.MaxFooter {
			return run, nil, damaged("no frame starts at byte %d of the spool", at)
		}
		payload := arrowfile.Span{Offset: at + frameHeader, Length: int64(length)}
		if at = payload.Offset + payload.Length; at > size {
			break
		}
		if typ == frameBatch {
			batches = append(batches, payload)
			continue
		}
		packed := make([]byte, length)
		if _, err := r.ReadAt(packed, payload.Offset); err != nil {
			return run, nil, err
		}
		if run, err = applyChange(run, typ, packed, z); err != nil {
			return run, nil, err
		}
	}
	if run.Stopped == "" {
		run.Stopped = unsealed
	}
	return run, batches, nil
}

func applyChange(run Run, typ byte, packed []byte, z *zstd.Decoder) (Run, error) {
	var c change
	text, err := z.DecodeAll(packed, nil)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	switch {
	case c.Run.Format > Format:
		return run, newerFormat(c.Run.Format)
	case err != nil:
		return run, damaged("the spool's facts cannot be read: %v", err)
	case uint(c.FirstSite) > uint(len(run.Sites)) || uint(c.FirstPrompt) > uint(len(run.Prompts)):
		return run, damaged("the spool lacks some of its facts")
	}
	run.Sites = append(run.Sites[:c.FirstSite], c.Run.Sites...)
	if typ == frameFacts {
		run.Prompts = append(run.Prompts[:c.FirstPrompt], c.Run.Prompts...)
		c.Run.Sites, c.Run.Prompts = run.Sites, run.Prompts
		run = c.Run
	}
	return run, nil
}
