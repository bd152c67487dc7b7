package download

import (
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// A partial is the start of a File on disk, with the hash of all that it holds.
type partial struct {
	File
	out  *os.File
	hash hash.Hash
	size int64
	// resumed says that its bytes come from more than one response.
	resumed bool
}

// openPartial goes on from whatever an earlier run left at path.
func openPartial(f File, path string) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	p := &partial{File: f, out: out, hash: f.NewHash()}
	p.size, err = io.Copy(p.hash, out)
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	p.resumed = p.size > 0
	return p, nil
}

// close keeps the file for the next run, unless it is empty.
func (p *partial) close() {
	_ = p.out.Close()
	if p.size == 0 {
		_ = os.Remove(p.out.Name())
	}
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.out.Write(data)
	p.hash.Write(data[:n])
	p.size += int64(n)
	if p.Progress != nil {
		p.Progress(p.size)
	}
	return n, err
}

func (p *partial) empty() error {
	p.hash = p.NewHash()
	p.size = 0
	p.resumed = false
	_, err := p.out.Seek(0, io.SeekStart)
	return errors.Join(err, p.out.Truncate(0))
}

var errOtherRange = errors.New("the server sent another part of the file than was asked for")

// append adds the answer to a request for the rest. A server may send the whole file instead.
func (p *partial) append(response *http.Response, body io.Reader) error {
	rest := fmt.Sprintf("bytes %d-", p.size)
	switch {
	case response.StatusCode == http.StatusOK:
		if err := p.empty(); err != nil {
			return err
		}
	case !strings.HasPrefix(response.Header.Get("Content-Range"), rest):
		return errOtherRange
	default:
		p.resumed = true
	}
	// One byte more shows a file that is too long.
	_, err := io.Copy(p, io.LimitReader(body, p.Size-p.size+1))
	if isLasting(err) {
		return err
	}
	if p.size >= p.Size {
		return nil
	}
	if err == nil {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the download was cut off at %d of %d bytes (%w)", p.size, p.Size, err)
}

func (p *partial) verify() error {
	if p.size > p.Size {
		return fmt.Errorf("the server sent more than the %d bytes it listed", p.Size)
	}
	got := hex.EncodeToString(p.hash.Sum(nil))
	if !strings.EqualFold(got, p.Digest) {
		return fmt.Errorf("the download has the digest %s, not the published %s, and was discarded", got, p.Digest)
	}
	return nil
}
