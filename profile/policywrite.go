package profile

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/pelletier/go-toml/v2"

	"github.com/rangeprof/rangeprof/internal/outfile"
)

// Write saves the policy as a new file, under a comment of the given lines. It
// replaces nothing: a policy is edited by hand.
func (p *Policy) Write(path string, comment ...string) error {
	if err := p.write(path, comment); err != nil {
		return fmt.Errorf("cannot write the policy %s: %w", path, err)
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
	return outfile.Write(path, outfile.New, outfile.Bytes(text.Bytes()))
}
