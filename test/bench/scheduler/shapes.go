package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// openbScale shrinks the trace's pods, which are sized for whole GPU servers, so that a burst fits the smaller cluster.
const openbScale = 4

func identicalShapes(count int) []reclaimed.Resources {
	return slices.Repeat([]reclaimed.Resources{{CPU: 1000, Memory: 2 << 30}}, count)
}

// mixedShapes returns the trace's requests in their order of arrival or, without it, seeded ones of which few neighbours are alike.
func mixedShapes(openb string, count int) ([]reclaimed.Resources, error) {
	shapes := make([]reclaimed.Resources, count)
	if openb == "" {
		random := rand.New(rand.NewPCG(1, 0))
		for i := range shapes {
			shapes[i] = reclaimed.Resources{CPU: 250 << random.IntN(6), Memory: 512 << 20 << random.IntN(6)}
		}
		return shapes, nil
	}
	file, err := os.Open(filepath.Join(openb, "openb_pod_list_default.csv"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	if len(rows) < 2 || len(rows[0]) < 3 || rows[0][1] != "cpu_milli" || rows[0][2] != "memory_mib" {
		return nil, fmt.Errorf("%s must have rows under a header that begins name,cpu_milli,memory_mib", file.Name())
	}
	for i := range shapes {
		line := 1 + i%(len(rows)-1)
		cpu, cpuErr := strconv.ParseInt(rows[line][1], 10, 32)
		memory, memoryErr := strconv.ParseInt(rows[line][2], 10, 32)
		if err := errors.Join(cpuErr, memoryErr); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", file.Name(), line+1, err)
		}
		shapes[i] = reclaimed.Resources{CPU: max(cpu/openbScale, 1), Memory: max(memory/openbScale, 1) << 20}
	}
	return shapes, nil
}
