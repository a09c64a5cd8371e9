// Package boost decides startup CPU boosts: what a pod asks for, what it gets, and when that ends. It does no I/O.
package boost

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	defaultTimeout = 10 * time.Minute
	modeLimitOnly  = "LimitOnly"

	// Beyond these, a boost is a typing mistake.
	maxFactor     = 1000
	maxExtraCores = 1000
)

// Request is what a pod's annotations ask for.
type Request struct {
	factor     float64
	extra      int64 // millicores
	duration   time.Duration
	timeout    time.Duration
	containers []string
	limitOnly  bool
}

// Requested reads the pod's request, which is nil if it makes none. An error gives an example of a good value.
func Requested(pod *corev1.Pod) (*Request, error) {
	if _, asked := pod.Annotations[v1alpha1.AnnotationStartupBoost]; !asked {
		return nil, nil
	}
	request := &Request{factor: 1, timeout: defaultTimeout, containers: containerNames(pod.Spec.Containers)}
	var errs []error
	read := func(annotation, want string, parse func(string) bool) {
		if text, given := pod.Annotations[annotation]; given && !parse(strings.TrimSpace(text)) {
			errs = append(errs, fmt.Errorf("%s is %q, and must be %s", annotation, text, want))
		}
	}
	read(v1alpha1.AnnotationStartupBoost,
		fmt.Sprintf(`a factor from 1 to %d, such as "3x", or up to %d cores to add, such as "+2" or "+1500m"`, maxFactor, maxExtraCores),
		request.parseAmount)
	read(v1alpha1.AnnotationStartupBoostDuration, `a duration of zero or more, such as "30s"`, func(text string) bool {
		duration, err := time.ParseDuration(text)
		request.duration = duration
		return err == nil && duration >= 0
	})
	read(v1alpha1.AnnotationStartupBoostTimeout, `a duration above zero, such as "10m"`, func(text string) bool {
		timeout, err := time.ParseDuration(text)
		request.timeout = timeout
		return err == nil && timeout > 0
	})
	read(v1alpha1.AnnotationStartupBoostMode, strconv.Quote(modeLimitOnly)+", or absent", func(text string) bool {
		request.limitOnly = strings.EqualFold(text, modeLimitOnly)
		return request.limitOnly
	})
	read(v1alpha1.AnnotationStartupBoostContainers,
		fmt.Sprintf("a list of this pod's containers, such as %q", strings.Join(request.containers, ",")),
		func(text string) bool { return request.parseContainers(text, pod) })
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return request, nil
}

func (r *Request) parseAmount(text string) bool {
	if number, isFactor := strings.CutSuffix(strings.ToLower(text), "x"); isFactor {
		factor, err := strconv.ParseFloat(number, 64)
		r.factor = factor
		return err == nil && factor >= 1 && factor <= maxFactor
	}
	extra, err := reclaimed.ParseQuantity(text)
	r.extra = reclaimed.MilliValue(extra)
	return err == nil && strings.HasPrefix(text, "+") && r.extra > 0 && r.extra <= maxExtraCores*1000
}

func (r *Request) parseContainers(text string, pod *corev1.Pod) bool {
	known := containerNames(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers))
	r.containers = strings.Fields(strings.ReplaceAll(text, ",", " "))
	return len(r.containers) > 0 && !slices.ContainsFunc(r.containers, func(name string) bool { return !slices.Contains(known, name) })
}

// raise returns the CPU that is asked for in place of from.
func (r *Request) raise(from cpu) cpu {
	raise := func(amount int64) int64 {
		if amount == 0 {
			return 0 // a resize cannot take a request or a limit away again
		}
		return reclaimed.Sum(reclaimed.Scale(amount, r.factor), r.extra)
	}
	if r.limitOnly {
		return cpu{from.request, raise(from.limit)}
	}
	return cpu{raise(from.request), raise(from.limit)}
}

func containerNames(containers []corev1.Container) []string {
	names := make([]string, len(containers))
	for i := range containers {
		names[i] = containers[i].Name
	}
	return names
}
