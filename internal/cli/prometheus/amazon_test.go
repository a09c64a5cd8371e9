package prometheus

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// signedWell signs the request again, as Amazon does.
func signedWell(r *http.Request, region string) bool {
	body, _ := io.ReadAll(r.Body)
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	_, signed, _ := strings.Cut(r.Header.Get("Authorization"), "SignedHeaders=")
	signed, _, _ = strings.Cut(signed, ",")
	again, _ := http.NewRequestWithContext(r.Context(), r.Method, "http://"+r.Host+r.URL.Path, bytes.NewReader(body))
	for name := range strings.SplitSeq(signed, ";") {
		if value := r.Header.Get(name); value != "" {
			again.Header.Set(name, value)
		}
	}
	err := signer.NewSigner().SignHTTP(r.Context(), aws.Credentials{AccessKeyID: "made", SecretAccessKey: "up"}, again, fmt.Sprintf("%x", sha256.Sum256(body)), "aps", region, at)
	return err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

func TestRequestsToAmazonAreSigned(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "made", "AWS_SECRET_ACCESS_KEY": "up", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_WEB_IDENTITY_TOKEN_FILE": "",
		"AWS_CONTAINER_CREDENTIALS_FULL_URI": "", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "",
	} {
		t.Setenv(name, value)
	}
	workspace := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !signedWell(r, "eu-west-1") {
			w.Header().Set("X-Amzn-Errortype", "MissingAuthenticationTokenException")
			http.Error(w, `{"message":"Missing Authentication Token"}`, http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"status":"success","data":{"resultType":"matrix","result":[{"metric":{},"values":[[1,"7"]]}]}}`)
	}))
	defer workspace.Close()
	mean := func(url, config string) string {
		access := &Access{URL: url + "/workspaces/ws-1", ConfigFile: filepath.Join(t.TempDir(), "config.yaml")}
		if err := os.WriteFile(access.ConfigFile, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		server, err := Connect(access)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(server.Mean(t.Context(), "up", time.Unix(0, 0), time.Unix(60, 0)))
	}
	// The proxy is what keeps this name from being looked up.
	const amazon = "http://aps-workspaces.eu-west-1.amazonaws.com"
	for want, got := range map[string][]string{
		"7 <nil>":                 {mean(amazon, "proxy_url: "+workspace.URL), mean(workspace.URL, "sigv4: {region: eu-west-1}")},
		"sigv4: {region: REGION}": {mean(workspace.URL, ""), mean(workspace.URL, "sigv4: {region: us-east-1}")},
	} {
		for _, one := range got {
			if !strings.Contains(one, want) {
				t.Errorf("got %s, want %s", one, want)
			}
		}
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	if got := mean(amazon, "proxy_url: "+workspace.URL); !strings.Contains(got, "set AWS_PROFILE") {
		t.Errorf("without credentials: %s", got)
	}
}
