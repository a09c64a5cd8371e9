package prometheus

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/prometheus/common/config"
	"github.com/prometheus/sigv4"
	"go.yaml.in/yaml/v2"
)

// Access says how to reach a Prometheus. It shares nothing with the kubeconfig, whose credentials are not Prometheus's to see.
type Access struct {
	URL string
	// ConfigFile is in the format of Prometheus's own http_config, and may have its sigv4. The other fields are laid over it.
	ConfigFile, Token, TokenFile, CAFile string
	Headers                              []string // each is Name: value
	// Match holds label matchers for every series, such as cluster="a".
	Match []string
}

type settings struct {
	config.HTTPClientConfig

	SigV4 *sigv4.SigV4Config
}

// UnmarshalYAML takes the place of the embedded one, which knows no sigv4.
func (s *settings) UnmarshalYAML(unmarshal func(any) error) error {
	var fields struct {
		HTTP  config.HTTPClientConfig `yaml:",inline"`
		SigV4 *sigv4.SigV4Config      `yaml:"sigv4"`
	}
	fields.HTTP = config.DefaultHTTPClientConfig
	err := unmarshal(&fields)
	s.HTTPClientConfig, s.SigV4 = fields.HTTP, fields.SigV4
	return err
}

var amazonHost = regexp.MustCompile(`(?:^|\.)aps-workspaces(?:-fips)?\.([a-z0-9-]+)\.(?:vpce\.)?(?:amazonaws\.com(?:\.cn)?|api\.aws)$`)

func (a *Access) client(address *url.URL) (*http.Client, error) {
	settings, err := a.settings()
	if err != nil {
		return nil, err
	}
	client, err := config.NewClientFromConfig(settings.HTTPClientConfig, "gleaner")
	if err != nil {
		return nil, err
	}
	if region := amazonHost.FindStringSubmatch(address.Hostname()); region != nil {
		settings.SigV4 = cmp.Or(settings.SigV4, &sigv4.SigV4Config{})
		settings.SigV4.Region = cmp.Or(settings.SigV4.Region, region[1])
	}
	if settings.SigV4 == nil {
		return client, nil
	}
	if client.Transport, err = sigv4.NewSigV4RoundTripper(settings.SigV4, client.Transport); err != nil {
		return nil, fmt.Errorf("requests to Amazon's Prometheus must be signed: set AWS_PROFILE, or other credentials that the aws command would find (%w)", err)
	}
	return client, nil
}

func (a *Access) settings() (*settings, error) {
	settings := &settings{HTTPClientConfig: config.DefaultHTTPClientConfig}
	if a.ConfigFile != "" {
		text, err := os.ReadFile(a.ConfigFile)
		if err = cmp.Or(err, yaml.UnmarshalStrict(text, settings)); err != nil {
			return nil, fmt.Errorf("--prometheus-config: %w", err)
		}
		settings.SetDirectory(filepath.Dir(a.ConfigFile))
	}
	settings.ProxyFromEnvironment = settings.ProxyURL.URL == nil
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
