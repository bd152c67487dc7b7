package profile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/pelletier/go-toml/v2"
)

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
	if err := checkPolicySize(text.Bytes()); err != nil {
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
