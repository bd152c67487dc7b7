//go:build cgo

package stream

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// PublicReason returns what a profile may keep of why its run stopped. The details
// are for the user's terminal, since they can name folders and hosts.
func PublicReason(reason string) string {
	reason, _, _ = strings.Cut(reason, ":")
	if strings.ContainsAny(reason, `/\`) {
		return "it met an error"
	}
	return reason
}

// Finish ends the profile of a run that ended with the error stopped, which is
// nil if it ran to its end. What an unfinished run has read is sealed as a
// partial profile, and the error that Finish returns then says so.
func Finish(w *profile.Writer, run profile.Run, stopped error) error {
	if stopped == nil {
		return w.Seal()
	}
	if len(run.Sites) == 0 {
		w.Discard()
		return stopped
	}
	run.Stopped = PublicReason(stopped.Error())
	if err := w.Update(run); err != nil {
		w.Discard() // this keeps the spool, which err names
		if sameFailure(stopped, err) {
			return stopped
		}
		return errors.Join(stopped, err)
	}
	w.KeepExisting() // -o asked for an earlier profile to give way to a whole one
	if err := w.Seal(); err != nil {
		return fmt.Errorf("%w; %w", stopped, err)
	}
	saved := fmt.Sprintf("the columns of %d of %d tokens are saved in %s", run.Tokens, run.TokensPlanned, w.Path())
	return &PartialError{stopped, saved}
}

// A PartialError says why a run stopped, and where its partial profile is.
type PartialError struct {
	Stopped error
	saved   string
}

func (e *PartialError) Error() string {
	return fmt.Sprintf("%v; %s, as a partial profile", e.Stopped, e.saved)
}

func (e *PartialError) Unwrap() error { return e.Stopped }

// sameFailure reports whether the writer is what stopped the run, and has no more to say now.
func sameFailure(stopped, now error) bool {
	var first, second *profile.WriteError
	return errors.As(stopped, &first) && errors.As(now, &second) && first.Spool == second.Spool
}
