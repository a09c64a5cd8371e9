// Package prometheus reads a cluster's past from the series of cAdvisor, kube-state-metrics, node-exporter and Gleaner itself.
package prometheus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

const queryTimeout = 3 * time.Minute

// Server answers queries.
type Server struct {
	// Host holds no password.
	Host string

	api   promv1.API
	name  string
	match string
	// longest is the longest span that the server has not refused.
	longest time.Duration
}

// Connect sends nothing yet.
func Connect(access *Access) (*Server, error) {
	address, err := url.Parse(access.URL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("--prometheus must be a URL such as http://localhost:9090")
	}
	match, err := matchers(access.Match)
	if err != nil {
		return nil, err
	}
	retrying := retryablehttp.NewClient()
	if retrying.HTTPClient, err = access.client(address); err != nil {
		return nil, err
	}
	retrying.Logger, retrying.RetryMax, retrying.RetryWaitMin, retrying.ErrorHandler = nil, 5, 250*time.Millisecond, retryablehttp.PassthroughErrorHandler
	client, err := api.NewClient(api.Config{Address: address.String(), Client: retrying.StandardClient()})
	if err != nil {
		return nil, err
	}
	return &Server{Host: address.Host, api: promv1.NewAPI(answers{client}), name: address.Redacted(), match: match, longest: longestSpan}, nil
}

// series selects a metric of the chosen cluster.
func (s *Server) series(name, matchers string) string {
	return name + "{" + strings.TrimPrefix(matchers+s.match, ",") + "}"
}

func (s *Server) lacks(what, remedy string) error {
	if s.match != "" {
		what += " that match " + s.match[1:]
	}
	return fmt.Errorf("%s has no %s: %s", s.name, what, remedy)
}

// answers sees what the API's client does not: VictoriaMetrics' mark on a partial answer, and Amazon's refusals.
type answers struct{ api.Client }

var partialMark = regexp.MustCompile(`"isPartial"\s*:\s*true`)

func (a answers) Do(ctx context.Context, request *http.Request) (*http.Response, []byte, error) {
	// The client leaves this header empty, so it would be signed and then not sent.
	delete(request.Header, "Idempotency-Key")
	response, body, err := a.Client.Do(ctx, request)
	switch {
	case err != nil:
	case partialMark.Match(body):
		err = errors.New("it gave a partial response, in which missing pods would look like idle capacity; try again when all its storage nodes are up")
	case response.StatusCode == http.StatusForbidden && (response.Header.Get("X-Amzn-Errortype") != "" || strings.Contains(string(body), "Missing Authentication Token")):
		err = fmt.Errorf("it takes only requests with Amazon's SigV4 from someone who may do aps:QueryMetrics (%.200s); check your AWS credentials and, "+
			"if the URL is not the workspace's own, give --prometheus-config a file with the line 'sigv4: {region: REGION}'", strings.TrimSpace(string(body)))
	}
	return response, body, err
}

// query refuses a partial answer, in which missing pods would look like idle capacity.
func (s *Server) query(ctx context.Context, query string, times promv1.Range) (model.Matrix, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, warnings, err := s.api.QueryRange(ctx, query, times)
	if err != nil {
		return nil, fmt.Errorf("querying Prometheus at %s: %w%s", s.name, err, remedy(err))
	}
	// These are remarks on the query, and say nothing of the data.
	if warnings = slices.DeleteFunc(warnings, func(w string) bool { return strings.HasPrefix(w, "PromQL info") }); len(warnings) > 0 {
		return nil, fmt.Errorf("%s gave what may be a partial response, with the warning: %.300s; try again when all its stores are up", s.name, warnings[0])
	}
	matrix, _ := value.(model.Matrix)
	return matrix, nil
}

// at runs a query for one time. Each series that it returns has one value.
func (s *Server) at(ctx context.Context, query string, when time.Time) (model.Matrix, error) {
	matrix, err := s.query(ctx, query, promv1.Range{Start: when, End: when, Step: interval})
	return slices.DeleteFunc(matrix, func(series *model.SampleStream) bool { return len(series.Values) == 0 }), err
}

func valueOf(series *model.SampleStream) float64 { return float64(series.Values[0].Value) }

func remedy(err error) string {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "; name its CA with --prometheus-ca-file"
	}
	refusal, ok := errors.AsType[*promv1.Error](err)
	if !ok || refusal.Detail == "" && !strings.HasPrefix(refusal.Msg, "client error") {
		return ""
	}
	detail := fmt.Sprintf(" (%.300s)", strings.Join(strings.Fields(refusal.Detail), " "))
	switch {
	case strings.HasSuffix(refusal.Msg, " 401"), strings.HasSuffix(refusal.Msg, " 403"):
		return detail + "; give --prometheus-token-file, or a tenant with --prometheus-header"
	case strings.HasSuffix(refusal.Msg, " 404"):
		return detail + "; the URL must end where /api/v1 would follow"
	default:
		return detail
	}
}
