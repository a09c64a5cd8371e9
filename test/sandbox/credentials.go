package sandbox

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
	credentialLife  = 30 * 24 * time.Hour
)

// authority signs the cluster's serving and client certificates.
type authority struct {
	cert    *x509.Certificate
	certPEM []byte
	key     *ecdsa.PrivateKey
}

func newAuthority() (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "gleaner-sandbox", NotBefore: time.Now().Add(-time.Hour)}, key)
	if err != nil {
		return nil, err
	}
	certPEM, err := cert.EncodeCertificates(ca)
	return &authority{cert: ca, certPEM: certPEM, key: key}, err
}

func (a *authority) issue(template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = a.cert.NotBefore, time.Now().Add(credentialLife)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

func (c *Cluster) writeCredentials(sans []string) (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	serving := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, name := range append([]string{"127.0.0.1", "localhost", "kubernetes.default.svc"}, sans...) {
		if ip := net.ParseIP(name); ip != nil {
			serving.IPAddresses = append(serving.IPAddresses, ip)
		} else {
			serving.DNSNames = append(serving.DNSNames, name)
		}
	}
	servingCert, servingKey, servingErr := c.authority.issue(serving)
	caKey, caErr := keyutil.MarshalPrivateKeyToPEM(c.authority.key)
	tokenKey, tokenErr := keyutil.MakeEllipticPrivateKeyPEM()
	c.CAFile, c.CAKeyFile, c.ServiceAccountKeyFile = c.file("ca.crt"), c.file("ca.key"), c.file("service-account.key")
	return errors.Join(servingErr, caErr, tokenErr,
		os.WriteFile(c.CAFile, c.authority.certPEM, 0o600),
		os.WriteFile(c.CAKeyFile, caKey, 0o600),
		os.WriteFile(c.ServiceAccountKeyFile, tokenKey, 0o600),
		os.WriteFile(c.file(servingCertFile), servingCert, 0o600),
		os.WriteFile(c.file(servingKeyFile), servingKey, 0o600))
}

// UserConfig returns credentials for a user in the given groups.
func (c *Cluster) UserConfig(name string, groups ...string) (config *rest.Config, err error) {
	config = rest.AnonymousClientConfig(c.Config)
	config.CertData, config.KeyData, err = c.authority.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return config, err
}

// ServiceAccountConfig returns credentials with a real token for one of Gleaner's ServiceAccounts.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, name string) (*rest.Config, error) {
	return c.tokenConfig(ctx, name, nil)
}

// AgentConfig returns the credentials of a node's agent. The token names the node because it is bound to a pod there.
// That pod has Succeeded, so that it takes nothing from the node.
func (c *Cluster) AgentConfig(ctx context.Context, node string) (*rest.Config, error) {
	pod := Pod(Namespace, "", "", "")
	pod.GenerateName = AgentAccount + "-"
	pod.Spec.NodeName, pod.Spec.ServiceAccountName = node, AgentAccount
	if err := c.Client.Create(ctx, pod); err != nil {
		return nil, fmt.Errorf("creating the agent's pod: %w", err)
	}
	if err := c.FinishPod(ctx, pod); err != nil {
		return nil, err
	}
	return c.tokenConfig(ctx, AgentAccount, pod)
}

func (c *Cluster) tokenConfig(ctx context.Context, account string, boundTo *corev1.Pod) (*rest.Config, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(credentialLife.Seconds()))},
	}
	if boundTo != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: boundTo.Name, UID: boundTo.UID}
	}
	request, err := c.Clientset.CoreV1().ServiceAccounts(Namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s: %w", account, err)
	}
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = request.Status.Token
	return config, nil
}

// WriteKubeconfig saves credentials in a new file in the cluster's directory, and returns its path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "sandbox"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	return c.writeNewFile("kubeconfig-", content)
}

func (c *Cluster) writeNewFile(pattern string, content []byte) (string, error) {
	file, err := os.CreateTemp(c.Dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}
