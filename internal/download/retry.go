package download

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// FirstWait is the pause before the second try. Each later one is twice as long.
var FirstWait = 500 * time.Millisecond

const (
	maxTries = 5
	// maxWait is the longest that a server may ask us to wait. GitHub's limit can take an hour to reset.
	maxWait = 5 * time.Minute
)

// retry calls try until it succeeds, fails in a way that will last, or has failed maxTries times.
func (c *Client) retry(ctx context.Context, try func() error) error {
	var last error
	operation := func() (struct{}, error) {
		last = try()
		return struct{}{}, forBackoff(last)
	}
	tell := func(_ error, wait time.Duration) {
		fmt.Fprintf(c.log, "Trying %s again in %v: %v\n", c.Host(), wait.Round(time.Millisecond), last)
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: FirstWait, Multiplier: 2, MaxInterval: maxWait}
	_, err := backoff.Retry(ctx, operation, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTries),
		backoff.WithMaxElapsedTime(0), backoff.WithNotify(tell))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return last
}

// forBackoff tells the library whether and when to try again after err.
func forBackoff(err error) error {
	status, answered := errors.AsType[*StatusError](err)
	switch {
	case isLasting(err):
		return backoff.Permanent(err)
	case answered && status.Wait > 0:
		return &backoff.RetryAfterError{Duration: status.Wait}
	}
	return err
}

// A lastingError is an answer that would be the same the next time.
type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

func isLasting(err error) bool {
	if status, ok := errors.AsType[*StatusError](err); ok {
		passing := status.Code >= 500 || status.Code == http.StatusRequestTimeout || status.IsRateLimit()
		return !passing || status.Wait > maxWait
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsTimeout // as on a machine with no network
	}
	_, marked := errors.AsType[lastingError](err)
	_, local := errors.AsType[*os.PathError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return marked || local || untrusted
}

// askedWait gives how long a response asks us to wait, or 0. Retry-After is seconds or a date
// (RFC 9110, 10.2.3). GitHub gives the time at which a spent limit resets.
func askedWait(header http.Header) time.Duration {
	// The server's own clock, since this machine's may be wrong.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(0, date.Sub(now))
	}
	reset, err := strconv.ParseInt(header.Get("X-Ratelimit-Reset"), 10, 64)
	if err == nil && header.Get("X-Ratelimit-Remaining") == "0" {
		return max(time.Second, time.Unix(reset, 0).Sub(now))
	}
	return 0
}
