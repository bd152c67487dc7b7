// Package download fetches files whose size and digest are known, so that each
// appears under its name whole and verified, or not at all. It retries, and resumes.
package download

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// maxResponseBytes bounds an API response. A page of a thousand files is under 1 MiB.
const maxResponseBytes = 32 << 20

// stallTimeout is how long a server may send nothing. A download has no other deadline.
var stallTimeout = time.Minute

var errStalled = errors.New("the server stopped answering")

// A Client talks to one service and follows its redirects.
type Client struct {
	base  *url.URL
	token string
	log   io.Writer
}

// NewClient makes a client for the service at base. The token, if any, goes only
// to base's own scheme, host and port. Log gets a line for each pause before another try.
func NewClient(base, token string, log io.Writer) (*Client, error) {
	u, err := url.Parse(base)
	if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		// The address may hold a password, so it is not repeated.
		return nil, errors.New("not a web address; write it as https://HOST/")
	}
	return &Client{base: u, token: strings.TrimSpace(token), log: log}, nil
}

// Host names the service, for messages.
func (c *Client) Host() string { return c.base.Host }

// URL gives the address of a path below the service's base, escaped as needed.
func (c *Client) URL(path string) string {
	u := *c.base
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + path
	u.RawPath = ""
	return u.String()
}

// RoundTrip adds the token hop by hop. A header set on the first request would
// not do: net/http passes that on to subdomains and to other ports.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.token != "" && req.URL.Scheme == c.base.Scheme && req.URL.Host == c.base.Host {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return http.DefaultTransport.RoundTrip(req)
}

// A StatusError is an answer that is not the content. It leaves out the response's
// body, which could repeat a credential.
type StatusError struct {
	Code   int
	Header http.Header
	Wait   time.Duration // how long the server asks us to wait; 0 if it does not say
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("the server answered %d %s", e.Code, http.StatusText(e.Code))
	if e.Wait > 0 {
		text += fmt.Sprintf(", and asks for a wait of %v", e.Wait.Round(time.Second))
	}
	return text
}

// IsRateLimit reports whether there were too many requests. GitHub can say so with 403.
func (e *StatusError) IsRateLimit() bool {
	return e.Code == http.StatusTooManyRequests || e.Code == http.StatusForbidden && e.Wait > 0
}

var nextLink = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next"?`)

// JSON decodes the answer at address into v. next is the address of the
// following page, if there is one.
func (c *Client) JSON(ctx context.Context, address string, v any) (next string, err error) {
	decode := func(response *http.Response, body io.Reader) error {
		if m := nextLink.FindStringSubmatch(response.Header.Get("Link")); m != nil {
			next = m[1]
		}
		text, err := io.ReadAll(io.LimitReader(body, maxResponseBytes))
		if err != nil {
			return err
		}
		if err := json.Unmarshal(text, v); err != nil {
			return lastingError{fmt.Errorf("the answer is not the JSON expected: %w", err)}
		}
		return nil
	}
	err = c.retry(ctx, func() error { return c.get(ctx, address, 0, decode) })
	return next, err
}

// get makes one request for the bytes from an offset on.
func (c *Client) get(ctx context.Context, address string, from int64, use func(*http.Response, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer timer.Stop()

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return withoutAddress(err)
	}
	req.Header.Set("User-Agent", "rangeprof")
	// Digests are of the bytes as stored, so the transport must not gunzip an archive.
	req.Header.Set("Accept-Encoding", "identity")
	if from > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	resp, err := (&http.Client{Transport: c}).Do(req)
	if err != nil {
		return withoutAddress(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return &StatusError{Code: resp.StatusCode, Header: resp.Header, Wait: askedWait(resp.Header)}
	}
	return use(resp, stallReader{resp.Body, timer})
}

// withoutAddress drops the URL from err: after a redirect it is a signed one,
// which is a credential.
func withoutAddress(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}

// A stallReader restarts the stall timer at each read.
type stallReader struct {
	body  io.Reader
	timer *time.Timer
}

func (r stallReader) Read(p []byte) (int, error) {
	r.timer.Reset(stallTimeout)
	return r.body.Read(p)
}
