//go:build cgo && unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
)

const (
	// imageQuestion is the prompt of a run that has images and no other.
	imageQuestion = "Describe this picture in detail, and read out any text in it."
	// maxImageBytes is several times a camera's largest JPEG.
	maxImageBytes = 128 << 20
	// projectorArchitecture is general.architecture in every mmproj file.
	projectorArchitecture = "clip"
)

// imageFlags returns the flags that put images into the prompts. Only a run has them.
func imageFlags() []cli.Flag {
	return slices.Concat([]cli.Flag{
		&cli.StringFlag{
			Name: "mmproj", Aliases: []string{"mm"}, Local: true, OnlyOnce: true,
			Usage: "also profile the image encoder and projector in `FILE`",
		},
		&cli.StringSliceFlag{
			Name: "image", Local: true,
			Usage: "put the image in `FILE` into every prompt; repeat it, or give a list",
		},
	}, encoderFlags())
}

// encoderFlags returns the imageFlags that name no file.
func encoderFlags() []cli.Flag {
	tokens := func(name, usage string) cli.Flag {
		return &cli.Int32Flag{
			Name: name, Usage: usage, Local: true, Category: engineCategory,
			HideDefault: true, Config: cli.IntegerConfig{Base: 10},
		}
	}
	return []cli.Flag{
		&cli.BoolFlag{
			Name: "no-mmproj-offload", Local: true, Category: engineCategory,
			Usage: "keep the image encoder on the CPU",
		},
		tokens("image-min-tokens", "make at least `N` tokens of an image, if the model takes any size"),
		tokens("image-max-tokens", "make at most `N` tokens of an image, if the model takes any size"),
	}
}

// readVision reads imageFlags, and the images.
func readVision(cmd *cli.Command) (llama.Vision, error) {
	v := llama.Vision{
		Projector: cmd.String("mmproj"), OnCPU: cmd.Bool("no-mmproj-offload"),
		MinTokens: int(cmd.Int32("image-min-tokens")), MaxTokens: int(cmd.Int32("image-max-tokens")),
	}
	paths := imagePaths(cmd)
	switch {
	case !cmd.IsSet("mmproj") && len(paths) == 0:
		return llama.Vision{}, nil
	case v.Projector == "":
		return v, errors.New("--image needs the model's image encoder; give its mmproj file with --mmproj FILE")
	case len(paths) == 0:
		return v, errors.New("--mmproj: with no image its encoder would not run; " +
			"give --image FILE, or leave out --mmproj to profile the text model alone")
	case v.MaxTokens > 0 && v.MinTokens > v.MaxTokens:
		return v, fmt.Errorf("--image-min-tokens %d is more than --image-max-tokens %d", v.MinTokens, v.MaxTokens)
	}
	if err := checkProjector(v.Projector); err != nil {
		return v, fmt.Errorf("--mmproj: %w", err)
	}
	for _, path := range paths {
		data, err := readImage(path)
		if err != nil {
			return v, fmt.Errorf("--image: %w", err)
		}
		v.Images = append(v.Images, llama.Image{Path: path, Data: data})
	}
	return v, nil
}

// imagePaths splits lists at their commas, unless the whole is a file's name.
func imagePaths(cmd *cli.Command) (paths []string) {
	for _, value := range cmd.StringSlice("image") {
		if exists(value) {
			paths = append(paths, value)
		} else {
			paths = append(paths, splitList[string](value)...)
		}
	}
	return paths
}

func readImage(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxImageBytes+1))
	if len(data) > maxImageBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; scale it down", path, maxImageBytes>>20)
	}
	return data, err
}

func checkProjector(path string) error {
	file, err := gguf.Open(path)
	if err != nil {
		return err
	}
	if file.Architecture != projectorArchitecture {
		return fmt.Errorf("%s is no projector; give the file that was published with the model as mmproj-*.gguf", path)
	}
	if sees, _ := file.Bool("clip.has_vision_encoder"); !sees {
		return fmt.Errorf("%s has no image encoder; for audio, %s", path, useAttach)
	}
	return nil
}

// refuseProjector returns an error if a projector was given as the model.
func refuseProjector(model *gguf.Model) error {
	if model.Architecture != projectorArchitecture {
		return nil
	}
	return fmt.Errorf("%s is a projector, which runs only with its text model; "+
		"profile both with: rangeprof MODEL.gguf --mmproj PROJECTOR.gguf --image FILE", model.Files[0])
}
