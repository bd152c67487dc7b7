package synth

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/rangeprof/rangeprof/profile"
)

// A Plant makes one tensor reach a chosen magnitude wherever one token stands,
// in any prompt. These can be planted:
//
//	Input      at any matmul
//	Output     at any matmul but the router
//	BlockSum   at ffn_down and attn_output, from 32 equal values
//	Query, Key, Value, Score, ValueSum
//	           at a layer's attention, whose Site is written blk.N.attn
//	NormInput  at attn_norm, ffn_norm and output_norm
//
// The magnitude is met to 0.1%, or as far as the weights' type rounds. It must
// stand out from ordinary values, except that an input of ffn_down can be of any
// size, tiny too. What follows from it by arithmetic is large as well: a large
// input is a large block sum, and a large result of ffn_down stays in the
// residual stream.
//
// Each plant needs a token of its own, and a layer's attention takes one plant.
type Plant struct {
	Kind      profile.Kind
	Site      string // such as blk.1.ffn_down or blk.1.ffn_down_exps
	Token     string // the text of one token, such as " the"
	Magnitude float64
	Expert    int // at an _exps site; the token is routed to it first in every layer
	// Repeats is for ValueSum. Each occurrence of the token adds
	// Magnitude/Repeats, so the sum arrives at the Repeats-th. 0 means 1.
	Repeats int
}

const (
	sumBlock = 32 // elements in a block sum

	// ordinaryPeak is above every value, scores included, that is not planted.
	ordinaryPeak = 64

	// inputForResult is an unremarkable activation from which a weight that fits f16
	// makes any result.
	inputForResult = 256

	// maxResultDeviation caps the deviation of the results of a planted input. They
	// fit f16 with room, yet getting the input wrong changes later layers.
	maxResultDeviation = 2048
)

var (
	errConflict    = errors.New("an earlier plant has the same token, or the same layer's attention")
	errUnplantable = errors.New("that kind cannot be planted there")
)

// A planter changes the weights for one plant. It works through what each row
// takes from the plant's flag, which is 0 for other tokens, and through a few
// rows and channels that it takes over.
type planter struct {
	network
	Plant
	token  int
	flag   int // its control channel
	neuron int // the first of its sumBlock channels in ffn_down's activation
	layer  int
	role   string // without _exps
}

func (n network) newPlanter(index int) (planter, error) {
	p := planter{network: n, Plant: n.Plants[index], layer: noLayer}
	p.flag = firstExpertChannel + n.Experts + index
	p.neuron = index * sumBlock
	p.role = p.Site
	if _, err := fmt.Sscanf(p.Site, "blk.%d.%s", &p.layer, &p.role); err != nil {
		p.layer = noLayer
	}
	_, exists := n.matrices[p.Site+".weight"]
	tokens := n.Tokenize(p.Token)[1:]
	switch {
	case !exists && (p.role != "attn" || p.layer < 0 || p.layer >= n.Layers):
		return p, errors.New("the model has no weight of its own at that site")
	case len(tokens) != 1:
		return p, fmt.Errorf("%q is %d tokens, not one", p.Token, len(tokens))
	case !(p.Magnitude > 0) || math.IsInf(p.Magnitude, 0):
		return p, fmt.Errorf("the magnitude %v is not positive and finite", p.Magnitude)
	case p.Expert < 0 || p.Expert >= max(n.Experts, 1):
		return p, fmt.Errorf("the model has no expert %d", p.Expert)
	case p.neuron+sumBlock > n.FeedForward || n.HeadSize < sumBlock:
		return p, fmt.Errorf("each plant needs %d of the feed-forward width, and heads of that size", sumBlock)
	}
	p.token = int(tokens[0])
	p.role = strings.TrimSuffix(p.role, "_exps")
	return p, nil
}

func (p planter) conflicts(other planter) bool {
	inAttention := func(p planter) bool { return strings.HasPrefix(p.role, "attn") || p.role == "ffn_norm" }
	return p.token == other.token || p.layer == other.layer && inAttention(p) && inAttention(other)
}

func (p planter) plant() error {
	least := p.leastMagnitude()
	if p.Magnitude < least {
		return fmt.Errorf("a magnitude below %g would not stand out there", least)
	}
	p.flagToken()
	switch p.Kind {
	case profile.Input:
		return p.input()
	case profile.BlockSum:
		return p.setInputInRange(sumBlock, p.Magnitude/sumBlock)
	case profile.Output:
		return p.output()
	case profile.NormInput:
		return p.normInput()
	}
	if p.role != "attn" {
		return errUnplantable
	}
	return p.attention()
}

func (p planter) leastMagnitude() float64 {
	switch {
	case p.Kind == profile.Input && p.role == "ffn_down":
		return 0
	case p.Kind == profile.NormInput:
		return flagValue
	}
	return ordinaryPeak
}

func (p planter) flagToken() {
	embedding := p.weight(noLayer, "token_embd").row(p.token)
	clear(embedding[:controlChannels])
	embedding[p.flag] = flagValue
	// A tied head multiplies the flag by itself, which must not overflow.
	p.weight(noLayer, "output_norm").values[p.flag] = float32(1 / p.normedFlag())
	for l := range p.Layers {
		for place := range p.ExpertsUsed {
			router := p.weight(l, "ffn_gate_inp").row((p.Expert + place) % p.Experts)
			router[p.flag] = float32(p.routerScore(place) / p.normedFlag())
		}
	}
}

// setResult makes a row behind a norm give value for the token and 0 for all others.
func (p planter) setResult(m matrix, row int, value float64) {
	m.setOnly(row, p.flag, value/p.normedFlag())
}

func (p planter) ffn(role string) matrix { return p.experts(p.layer, role)[p.Expert] }

func (p planter) input() error {
	var norm string
	var readers []matrix
	switch p.role {
	case "attn_q", "attn_k", "attn_v":
		norm = "attn_norm"
		readers = []matrix{p.weight(p.layer, "attn_q"), p.weight(p.layer, "attn_k"), p.weight(p.layer, "attn_v")}
	case "ffn_gate", "ffn_up", "ffn_gate_inp":
		norm = "ffn_norm"
		readers = append(p.experts(p.layer, "ffn_gate"), p.experts(p.layer, "ffn_up")...)
		p.weight(p.layer, "ffn_gate_inp").scaleChannel(p.flag, p.normedFlag()/p.Magnitude)
	case "output":
		norm = "output_norm"
		readers = []matrix{p.weight(noLayer, "output")}
	default:
		return p.setInputInRange(1, p.Magnitude)
	}
	p.weight(p.layer, norm).values[p.flag] = float32(p.Magnitude / p.normedFlag())
	firstFlag := firstExpertChannel + p.Experts
	for _, reader := range readers {
		reader.scaleChannel(p.flag, p.normedFlag()/p.Magnitude)
		// Beside ordinary weights, Q4_1 and Q4_K would round that small one up.
		for row := range reader.rows() {
			clear(row[:firstFlag])
			clear(row[firstFlag+len(p.Plants) : controlChannels])
		}
	}
	return nil
}

func (p planter) output() error {
	switch p.role {
	case "attn_q", "attn_k":
		p.reserveSlowPair()
		p.setResult(p.weight(p.layer, p.role), p.slowChannel(), p.Magnitude)
	case "attn_v":
		p.role = "attn_output"
		return p.setInputInRange(1, p.Magnitude)
	case "ffn_gate", "ffn_up":
		// The other factor is 0, so nothing reaches ffn_down.
		clear(p.ffn("ffn_gate").row(p.neuron))
		clear(p.ffn("ffn_up").row(p.neuron))
		p.setResult(p.ffn(p.role), p.neuron, p.Magnitude)
	case "output":
		p.weight(noLayer, "output").setOnly(p.token, p.flag, p.Magnitude/inputForResult)
		p.weight(noLayer, "output_norm").values[p.flag] = float32(inputForResult / p.normedFlag())
	default:
		return p.addToResidual(controlChannels, p.Magnitude)
	}
	return nil
}

// normInput takes half of the magnitude from the embedding and half from the
// matmul before the norm, so that no result need overflow for the sum to.
func (p planter) normInput() error {
	flag := &p.weight(noLayer, "token_embd").row(p.token)[p.flag]
	switch {
	case p.role == "attn_norm" && p.layer == 0:
		*flag = float32(p.Magnitude)
		return nil
	case p.role == "attn_norm":
		p.layer--
		p.role = "ffn_down"
	case p.role == "output_norm":
		p.layer = p.Layers - 1
		p.role = "ffn_down"
	case p.role == "ffn_norm":
		p.role = "attn_output"
	default:
		return errUnplantable
	}
	*flag = float32(p.Magnitude / 2)
	// The routing weights add up to 1, so every expert adds the same.
	for p.Expert = range max(p.Experts, 1) {
		if err := p.addToResidual(p.flag, p.Magnitude/2); err != nil {
			return err
		}
	}
	return nil
}

// addToResidual makes ffn_down or attn_output give value in one channel.
func (p planter) addToResidual(channel int, value float64) error {
	matmul, channels, err := p.setInput(1, inputForResult)
	if err != nil {
		return err
	}
	for _, c := range channels {
		matmul.scaleChannel(c, 0)
	}
	matmul.setOnly(channel, channels[0], value/inputForResult)
	return nil
}

// setInputInRange is setInput, with the matmul's results kept in range.
func (p planter) setInputInRange(count int, value float64) error {
	matmul, channels, err := p.setInput(count, value)
	deviation := value * math.Sqrt(float64(len(channels))/float64(matmul.width))
	for _, c := range channels {
		matmul.scaleChannel(c, min(1, maxResultDeviation/deviation))
	}
	return err
}

// setInput makes count neighbouring elements in the activation of ffn_down or
// attn_output equal value for the token, and 0 for all others. It returns that
// matmul's weights and the channels that carry the value.
func (p planter) setInput(count int, value float64) (matmul matrix, channels []int, err error) {
	switch p.role {
	case "ffn_down":
		return p.ffn("ffn_down"), p.setFFNDownInput(count, value), nil
	case "attn_output":
		return p.weight(p.layer, "attn_output"), p.setAttnOutputInput(count, value), nil
	}
	return matrix{}, nil, errUnplantable
}

func (p planter) setFFNDownInput(count int, value float64) (channels []int) {
	gate := p.ffn("ffn_gate")
	up := p.ffn("ffn_up")
	// The other neurons would exceed a small plant, so their gates are lowered
	// to where SiLU, about g·e^-g at -g, leaves an eighth of the value.
	if value < ordinaryPeak {
		depth := max(0, -math.Log(value))
		gateInput := depth + math.Log(8*(depth+6))
		for row := range gate.rows() {
			row[p.flag] = float32(-gateInput / p.normedFlag())
		}
	}
	root := math.Sqrt(value)
	for j := p.neuron; j < p.neuron+count; j++ {
		p.setResult(gate, j, root)
		p.setResult(up, j, root*(1+math.Exp(-root))) // value / SiLU(root)
		channels = append(channels, j)
	}
	return channels
}
