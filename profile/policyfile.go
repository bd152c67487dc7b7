package profile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// policyFormat is the version of the policy format that this package writes.
	policyFormat = 1
	// maxPolicy is in bytes. An override for each site of a 94-layer model takes 60 KiB.
	maxPolicy = 1 << 20
)

type policyFile struct {
	Format int `toml:"format"`
	Policy
}

// ReadPolicy reads a policy from a TOML file, and validates it.
func ReadPolicy(path string) (Policy, error) {
	p, err := readPolicy(path)
	if err != nil {
		return p, fmt.Errorf("cannot use the policy %s: %w", path, cause(err))
	}
	return p, nil
}

func readPolicy(path string) (Policy, error) {
	f, err := os.Open(path)
	if err != nil {
		return Policy{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxPolicy+1))
	if err != nil {
		return Policy{}, err
	}
	if len(text) > maxPolicy {
		return Policy{}, fmt.Errorf("it is larger than %d MiB, so it is no policy", maxPolicy>>20)
	}
	var file policyFile
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file)
	switch {
	case file.Format > policyFormat: // which may well have keys that are unknown here
		return Policy{}, fmt.Errorf("it is in policy format %d, and this rangeprof reads format %d; use a newer rangeprof", file.Format, policyFormat)
	case err != nil:
		return Policy{}, locate(err, string(text))
	case file.Format < 1:
		return Policy{}, fmt.Errorf("it needs the line: format = %d", policyFormat)
	}
	return file.Policy, file.Validate()
}

var bareMagnitude = regexp.MustCompile(`[=,[]\s*\d+[\^/]`)

// locate gives a TOML error its line.
func locate(err error, text string) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: unknown key %s; docs/ci.md lists the keys, and those of no table must come before the first [table]",
			line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		lines := strings.Split(text, "\n")
		source, problem := strings.TrimSpace(lines[min(line, len(lines))-1]), strings.TrimPrefix(bad.Error(), "toml: ")
		if bareMagnitude.MatchString(source) {
			problem = `a power or a fraction needs quotes, as in "2^-6"`
		}
		return fmt.Errorf("line %d, %.80q: %s", line, source, problem)
	}
	return err
}

// Write saves the policy as a new file, under a comment of the given lines. It
// replaces nothing: a policy is edited by hand.
func (p *Policy) Write(path string, comment ...string) error {
	err := p.write(path, comment)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot write the policy %s: it exists; name a new file", path)
	}
	if err != nil {
		return fmt.Errorf("cannot write the policy %s: %w", path, cause(err))
	}
	return nil
}

func (p *Policy) write(path string, comment []string) error {
	if err := p.Validate(); err != nil {
		return err
	}
	var text bytes.Buffer
	for _, line := range comment {
		quoted := strconv.Quote(line) // so that a name cannot end the comment
		fmt.Fprintln(&text, "#", quoted[1:len(quoted)-1])
	}
	if err := toml.NewEncoder(&text).Encode(policyFile{policyFormat, *p}); err != nil {
		return err
	}
	f, err := createNew(path)
	if err != nil {
		return err
	}
	_, err = text.WriteTo(f)
	if err = errors.Join(err, f.Close()); err != nil {
		remove(f)
	}
	return err
}

// A Magnitude is a number that a policy may also write as "2^-6" or "1/64".
type Magnitude float64

// UnmarshalText reads any of those notations.
func (m *Magnitude) UnmarshalText(text []byte) error {
	v, ok := parseMagnitude(string(text))
	if !ok {
		return errors.New(`write a magnitude as "2^-6", "1/64" or 0.015625`)
	}
	*m = Magnitude(v)
	return nil
}

// MarshalText writes a power of two as one.
func (m Magnitude) MarshalText() ([]byte, error) {
	if fraction, _ := math.Frexp(float64(m)); fraction == 0.5 {
		return fmt.Appendf(nil, "2^%d", math.Ilogb(float64(m))), nil
	}
	return strconv.AppendFloat(nil, float64(m), 'g', -1, 64), nil
}
