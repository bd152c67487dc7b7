// Package download fetches files whose size and digest are known, so that each
// appears under its name whole and verified, or not at all.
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
}

// NewClient makes a client for the service at base. The token, if any, goes only
// to base's own scheme, host and port.
func NewClient(base, token string) (*Client, error) {
	u, err := url.Parse(base)
	if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		// The address may hold a password, so it is not repeated.
		return nil, errors.New("not a web address; write it as https://HOST/")
	}
	return &Client{base: u, token: strings.TrimSpace(token)}, nil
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

// A StatusError is an answer other than 200. It leaves out the response's
// body, which could repeat a credential.
type StatusError struct {
	Code   int
	Header http.Header
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the server answered %d %s", e.Code, http.StatusText(e.Code))
}

var nextLink = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next"?`)

// JSON decodes the answer at address into v. next is the address of the
// following page, if there is one.
func (c *Client) JSON(ctx context.Context, address string, v any) (next string, err error) {
	err = c.get(ctx, address, func(header http.Header, body io.Reader) error {
		if m := nextLink.FindStringSubmatch(header.Get("Link")); m != nil {
			next = m[1]
		}
		if err := json.NewDecoder(io.LimitReader(body, maxResponseBytes)).Decode(v); err != nil {
			return fmt.Errorf("the answer is not the JSON expected: %w", err)
		}
		return nil
	})
	return next, err
}

func (c *Client) get(ctx context.Context, address string, use func(http.Header, io.Reader) error) error {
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
	resp, err := (&http.Client{Transport: c}).Do(req)
	if err != nil {
		return withoutAddress(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return &StatusError{Code: resp.StatusCode, Header: resp.Header}
	}
	return use(resp.Header, stallReader{resp.Body, timer})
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
