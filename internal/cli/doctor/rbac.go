package doctor

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// needs holds the rights without which each component cannot do its job, as kubectl auth can-i takes them.
var needs = map[string][]string{
	"scheduler": {
		"watch pods", "watch nodes", "watch nodeheadrooms.gleaner.dev", "watch volumeattachments.storage.k8s.io", "watch persistentvolumes",
		"create pods/binding", "patch pods/status", "delete pods", "create leases.coordination.k8s.io",
	},
	"controller": {
		"watch pods", "watch nodes", "watch namespaces", "watch limitranges", "watch reclaimpolicies.gleaner.dev",
		"update reclaimpolicies.gleaner.dev/status", "patch pods/resize", "create pods/eviction", "delete leases.coordination.k8s.io",
	},
	"agent": {
		"watch pods", "watch nodes", "watch reclaimpolicies.gleaner.dev", "create nodeheadrooms.gleaner.dev",
		"patch nodeheadrooms.gleaner.dev/status", "create pods/eviction", "create events.events.k8s.io",
	},
}

func (e *examination) checkRBAC(ctx context.Context) error {
	for _, c := range e.components {
		var lacking []string
		for _, need := range needs[c.name] {
			allowed, err := e.allows(ctx, c, need)
			if err != nil {
				return err
			}
			if !allowed {
				lacking = append(lacking, need)
			}
		}
		if len(lacking) > 0 {
			e.report(Error, fmt.Sprintf("ServiceAccount %s/%s lacks rights", c.namespace, c.pod.ServiceAccountName), fixReinstall, lacking...)
		}
	}
	if len(e.components) > 0 {
		e.passIfSilent("each component has the rights that it needs")
	}
	return nil
}

func (e *examination) allows(ctx context.Context, c component, need string) (bool, error) {
	verb, target, _ := strings.Cut(need, " ")
	target, subresource, _ := strings.Cut(target, "/")
	resource := schema.ParseGroupResource(target)
	attributes := &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource, Subresource: subresource}
	if resource.Resource == "leases" {
		attributes.Namespace = c.namespace
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               fmt.Sprintf("system:serviceaccount:%s:%s", c.namespace, c.pod.ServiceAccountName),
		Groups:             []string{"system:serviceaccounts", "system:serviceaccounts:" + c.namespace, "system:authenticated"},
		ResourceAttributes: attributes,
	}}
	err := e.Create(ctx, review)
	return review.Status.Allowed, err
}
