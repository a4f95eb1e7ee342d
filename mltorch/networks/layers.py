"""A feed-forward network, and Adam.

The gradient is written out, and all weights lie in one tensor. At a batch of 128 rows, autograd's bookkeeping and an
optimizer's loop over the layers would take longer than the arithmetic.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import sqrt

import torch

from mltorch.runtime.algebra import apply_, product

type Layer = tuple[torch.Tensor, torch.Tensor]  # the weights, (inputs, outputs), and the biases
type Dropout = Callable[[torch.Tensor], torch.Tensor]  # from a hidden layer's values to their factors


def split_layers(flat: torch.Tensor, widths: Sequence[int]) -> list[Layer]:
    """Views of one tensor of all parameters, by layer."""
    shapes = list(pairwise(widths))
    parts = flat.split([size for inputs, outputs in shapes for size in (inputs * outputs, outputs)])
    return [(parts[2 * at].view(shape), parts[2 * at + 1]) for at, shape in enumerate(shapes)]


def forward(
    X: torch.Tensor, layers: Sequence[Layer], activation: str, drop: Dropout | None = None
) -> list[torch.Tensor]:
    """The input of each layer, and then the last one's outputs, which have no activation."""
    values = [X]
    for weights, biases in layers:
        if len(values) > 1:
            hidden = apply_("tanh", values[-1]) if activation == "tanh" else values[-1].relu_()
            if drop:
                hidden *= drop(hidden)
        values.append(product(values[-1], weights).add_(biases))
    return values


class Network:
    """A network in training. Its hidden layers are "tanh" or "relu"."""

    def __init__(self, start: Sequence[Layer], activation: str) -> None:
        self.activation = activation
        widths = [len(start[0][0]), *(len(biases) for _, biases in start)]
        self.parameters = torch.cat([part.flatten() for layer in start for part in layer])
        self.gradient, self.mean, self.square = (torch.zeros_like(self.parameters) for _ in range(3))
        self.layers, self.gradients, self.n_steps = (
            split_layers(self.parameters, widths),
            split_layers(self.gradient, widths),
            0,
        )
        self._transposed = [weights.T for weights, _ in self.layers]
        self._tiny = self.parameters.new_full((), 1e-16)  # under the root, where it also keeps slow subnormals away

    def forward(self, X: torch.Tensor, drop: Dropout | None = None) -> list[torch.Tensor]:
        return forward(X, self.layers, self.activation, drop)

    def backward(self, values: list[torch.Tensor], slopes: torch.Tensor, kept: float = 1) -> None:
        """Set `gradient`, from the layers' inputs, which are used up, and the loss's slopes in the outputs.

        `kept` is the factor by which dropout raised the ReLU units that it kept.
        """
        for at in reversed(range(len(self.layers))):
            inputs, (of_weights, of_biases) = values[at], self.gradients[at]
            product(inputs.T, slopes, of_weights)
            torch.sum(slopes, 0, out=of_biases)
            if at:
                slopes = product(slopes, self._transposed[at])
                if self.activation == "tanh":
                    slopes.addcmul_(slopes * inputs, inputs, value=-1)
                else:
                    slopes.mul_(inputs.sign_().mul_(kept))

    def step(self, rate: float, penalty: float = 0, decay: float = 0) -> None:
        """One step of Adam (Kingma and Ba, 2015) along `gradient`, with an L2 penalty or with AdamW's decay."""
        self.n_steps += 1
        gradient = self.gradient.add_(self.parameters, alpha=penalty) if penalty else self.gradient
        if decay:
            self.parameters.mul_(1 - rate * decay)
        self.mean.lerp_(gradient, 0.1)
        self.square.lerp_(torch.addcmul(self._tiny, gradient, gradient, out=gradient), 0.001)
        rate *= sqrt(1 - 0.999**self.n_steps) / (1 - 0.9**self.n_steps)
        self.parameters.addcmul_(self.mean, torch.rsqrt(self.square, out=gradient), value=-rate)
