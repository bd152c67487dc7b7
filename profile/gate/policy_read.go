package gate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rangeprof/rangeprof/internal/outfile"
	"github.com/rangeprof/rangeprof/profile"
)

const (
	// policyFormat is the version of the policy format that this package writes.
	policyFormat = 1

	// An override for each site of a 94-layer model takes 60 KiB and 4,500 entries.
	maxPolicy  = 128 << 10 // bytes
	maxEntries = 8000      // keys and tables, whose square the TOML reader's time grows with
	// maxUnknown is how many unknown keys that reader may look for. It goes through
	// the text again for each, and copies the lines around it.
	maxUnknown = 100
)

type policyFile struct {
	Format int `toml:"format"`
	Policy
}

// ReadPolicy reads a policy from a TOML file, and validates it.
func ReadPolicy(path string) (Policy, error) {
	p, err := readPolicy(path)
	if err != nil {
		return p, fmt.Errorf("cannot use the policy %s: %w", path, outfile.Cause(err))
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
	if err := checkPolicySize(text); err != nil {
		return Policy{}, err
	}
	var file policyFile
	if err = toml.Unmarshal(text, &file); err == nil {
		err = refuseIgnored(text, file)
	}
	switch {
	case file.Format > policyFormat: // which may well have keys that are unknown here
		return Policy{}, fmt.Errorf("it is in policy format %d, and this rangeprof reads format %d; "+
			"use a newer rangeprof", file.Format, policyFormat)
	case err != nil:
		return Policy{}, locate(err, string(text))
	case file.Format < 1:
		return Policy{}, fmt.Errorf("it needs the line: format = %d", policyFormat)
	}
	return file.Policy, file.Validate()
}

func checkPolicySize(text []byte) error {
	if len(text) > maxPolicy {
		return fmt.Errorf("it is larger than %d KiB, the limit of a policy", maxPolicy>>10)
	}
	entries := 0
	for line := range bytes.Lines(text) {
		entries += bytes.Count(line, []byte("="))
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("[")) {
			entries++
		}
	}
	if entries > maxEntries {
		return fmt.Errorf("it has %d keys and tables, and the limit is %d; join overrides with patterns",
			entries, maxEntries)
	}
	return nil
}

// refuseIgnored fails if text says anything that decoding it has dropped.
func refuseIgnored(text []byte, decoded policyFile) error {
	var all, known map[string]any
	kept, err := toml.Marshal(decoded)
	if err = errors.Join(err, toml.Unmarshal(text, &all), toml.Unmarshal(kept, &known)); err != nil {
		return err
	}
	if countLost(all, known) > maxUnknown {
		return fmt.Errorf("it has more than %d keys that are unknown or empty; docs/ci.md lists the keys", maxUnknown)
	}
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(new(policyFile)); err != nil {
		return err
	}
	return checkKeys("", all)
}

// checkKeys refuses two things that the decoder lets by. It takes a key in any case,
// so that of two spellings the last would win. And an empty string, as from a
// template's unset variable, would read as no demand at all.
func checkKeys(name string, value any) error {
	switch value := value.(type) {
	case string:
		if value == "" {
			return fmt.Errorf("%s is empty; give it a value, or leave it out", name)
		}
	case []any:
		for i, element := range value {
			if err := checkKeys(fmt.Sprintf("%s[%d]", name, i+1), element); err != nil {
				return err
			}
		}
	case map[string]any:
		spellings := map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			path := strings.TrimPrefix(name+"."+key, ".")
			if other, twice := spellings[strings.ToLower(key)]; twice {
				return fmt.Errorf("%s and %s are one key, written twice; keep one of them", other, path)
			}
			spellings[strings.ToLower(key)] = path
			if err := checkKeys(path, value[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

// countLost counts the keys and elements of decoded TOML that are not in kept.
func countLost(value, kept any) (n int) {
	if kept == nil {
		n++
	}
	switch value := value.(type) {
	case map[string]any:
		table, _ := kept.(map[string]any)
		for key, member := range value {
			n += countLost(member, table[key])
		}
	case []any:
		list, _ := kept.([]any)
		list = append(list, make([]any, max(0, len(value)-len(list)))...)
		for i, element := range value {
			n += countLost(element, list[i])
		}
	}
	return n
}

var bareMagnitude = regexp.MustCompile(`[=,[]\s*\d+[\^/]`)

// locate gives a TOML error its line.
func locate(err error, text string) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: unknown key %.80s; docs/ci.md lists the keys, "+
			"and those of no table must come before the first [table]", line,
			strings.Join(unknown.Errors[0].Key(), "."))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		lines := strings.Split(text, "\n")
		source := strings.TrimSpace(lines[min(line, len(lines))-1])
		problem := strings.TrimPrefix(bad.Error(), "toml: ")
		if bareMagnitude.MatchString(source) {
			problem = `a power or a fraction needs quotes, as in "2^-6"`
		}
		return fmt.Errorf("line %d, %.80q: %s", line, source, problem)
	}
	return err
}

// A Magnitude is a number that a policy may also write as "2^-6" or "1/64".
type Magnitude float64

// UnmarshalText reads any of those notations.
func (m *Magnitude) UnmarshalText(text []byte) error {
	v, ok := profile.ParseMagnitude(string(text))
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
