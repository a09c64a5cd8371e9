package prometheus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/config"
	"github.com/prometheus/common/model"
)

const queryTimeout = 3 * time.Minute

// Access says how to reach a Prometheus. It shares nothing with the kubeconfig, whose credentials are not Prometheus's to see.
type Access struct {
	URL string
	// ConfigFile is in the format of Prometheus's own http_config. The other fields are laid over it.
	ConfigFile, Token, TokenFile, CAFile string
	Headers                              []string // each is Name: value
}

// Server answers queries.
type Server struct {
	// Host holds no password.
	Host string

	api  promv1.API
	name string
}

// Connect sends nothing yet.
func Connect(access *Access) (*Server, error) {
	address, err := url.Parse(access.URL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("--prometheus must be a URL such as http://localhost:9090")
	}
	settings, err := access.settings()
	if err != nil {
		return nil, err
	}
	retrying := retryablehttp.NewClient()
	if retrying.HTTPClient, err = config.NewClientFromConfig(*settings, "gleaner"); err != nil {
		return nil, err
	}
	retrying.Logger, retrying.RetryMax, retrying.RetryWaitMin, retrying.ErrorHandler = nil, 5, 250*time.Millisecond, retryablehttp.PassthroughErrorHandler
	client, err := api.NewClient(api.Config{Address: address.String(), Client: retrying.StandardClient()})
	if err != nil {
		return nil, err
	}
	return &Server{Host: address.Host, api: promv1.NewAPI(client), name: address.Redacted()}, nil
}

func (a *Access) settings() (*config.HTTPClientConfig, error) {
	settings := new(config.DefaultHTTPClientConfig)
	settings.ProxyFromEnvironment = true
	if a.ConfigFile != "" {
		var err error
		if settings, _, err = config.LoadHTTPConfigFile(a.ConfigFile); err != nil {
			return nil, fmt.Errorf("--prometheus-config: %w", err)
		}
	}
	if a.Token != "" || a.TokenFile != "" {
		settings.Authorization = &config.Authorization{Credentials: config.Secret(strings.TrimSpace(a.Token)), CredentialsFile: a.TokenFile}
	}
	if a.CAFile != "" {
		settings.TLSConfig.CA, settings.TLSConfig.CAFile = "", a.CAFile
	}
	for _, header := range a.Headers {
		cut := strings.IndexAny(header, ":=")
		if cut < 1 {
			return nil, errors.New("--prometheus-header must be like 'X-Scope-OrgID: tenant'")
		}
		if settings.HTTPHeaders == nil || settings.HTTPHeaders.Headers == nil {
			settings.HTTPHeaders = &config.Headers{Headers: map[string]config.Header{}}
		}
		settings.HTTPHeaders.Headers[http.CanonicalHeaderKey(strings.TrimSpace(header[:cut]))] = config.Header{Values: []string{strings.TrimSpace(header[cut+1:])}}
	}
	return settings, settings.Validate()
}

// query refuses a partial answer, in which missing pods would look like idle capacity.
func (s *Server) query(ctx context.Context, query string, span promv1.Range) (model.Matrix, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	value, warnings, err := s.api.QueryRange(ctx, query, span)
	if err != nil {
		return nil, fmt.Errorf("querying Prometheus at %s: %w%s", s.name, err, remedy(err))
	}
	// These are remarks on the query, and say nothing of the data.
	if warnings = slices.DeleteFunc(warnings, func(w string) bool { return strings.HasPrefix(w, "PromQL info") }); len(warnings) > 0 {
		return nil, fmt.Errorf("%s gave what may be a partial response, with the warning: %.300s", s.name, warnings[0])
	}
	matrix, _ := value.(model.Matrix)
	return matrix, nil
}

func remedy(err error) string {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return "; name its CA with --prometheus-ca-file"
	}
	if refusal, ok := errors.AsType[*promv1.Error](err); ok && (strings.HasSuffix(refusal.Msg, " 401") || strings.HasSuffix(refusal.Msg, " 403")) {
		return fmt.Sprintf(" (%.100s); give --prometheus-token-file, or a tenant with --prometheus-header", strings.Join(strings.Fields(refusal.Detail), " "))
	}
	return ""
}
