"""A linear plant with some of its loops closed, on which the loop around them is then tuned."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.methods.linear import LinearModel, first_outputs


@dataclass(frozen=True)
class Closed:
    """A plant with some loops closed. Its inputs are the plant's, and then those loops' set points."""

    model: LinearModel
    resting: Floats
    loops: tuple[str, ...] = ()

    def _controller_signals(self, output: int, mixing: Floats, ratio: int | None) -> tuple[Floats, float]:
        """What a new loop's controller reads, and the value at which its set point rests.

        It reads its output, its set point and its disturbances. Each is a row on the plant's states, its inputs and the
        new set point, measured from where they rest.
        """
        _, B, C, D = self.model.matrices
        states, inputs = B.shape
        outputs_and_inputs = np.block([[C, D], [np.zeros((inputs, states)), np.eye(inputs)]])
        signals = np.pad(outputs_and_inputs, ((0, 0), (0, 1)))
        setpoint = np.eye(1, states + inputs + 1, states + inputs)
        resting_outputs = first_outputs(self.model, self.resting)
        resting_setpoint = resting_outputs[output]
        if ratio is not None:  # the product of the ratio and the other signal is linearised
            multiplier = np.append(resting_outputs, self.resting)[ratio] or 1.0
            resting_setpoint /= multiplier
            setpoint = multiplier * setpoint + resting_setpoint * signals[[ratio]]
        disturbances = mixing[:, 1:].T @ signals[len(C) :]
        return np.vstack([signals[[output]], setpoint, disturbances]), resting_setpoint

    def with_loop(self, name: str, controller: LinearModel, output: int, mixing: Floats, ratio: int | None) -> "Closed":
        """Close one more loop.

        Parameters
        ----------
        controller
            From the loop's output, its set point and its disturbances to its command.
        output
            Which of the plant's outputs it measures.
        mixing
            Turns the loop's own inputs, of which the first is its command, into the plant's.
        ratio
            The column, among the outputs and the inputs, of any signal that multiplies its set point.
        """
        plant = self.model
        A, B, C, D = plant.matrices
        F, G, H, J = controller.matrices
        n = len(A)
        added = len(F)
        signals, resting_setpoint = self._controller_signals(output, mixing, ratio)
        command_effect = B @ mixing[:, :1]
        feedback = np.vstack([command_effect @ J, G]) @ signals  # into the plant's states and the controller's
        at_rest = np.concatenate([plant.initial_mean, self.resting, [resting_setpoint]])

        in_series = np.block([[A, command_effect @ H], [np.zeros((added, n)), F]])
        closed_A = in_series + np.pad(feedback[:, :n], ((0, 0), (0, added)))
        closed_B = np.pad(B, ((0, added), (0, 1))) + feedback[:, n:]
        closed_C = np.pad(C, ((0, 0), (0, added)))
        closed_D = np.pad(D, ((0, 0), (0, 1)))
        noise = linalg.block_diag(plant.noise[:n, :n], np.zeros((added, added)), plant.noise[n:, n:])
        closed = LinearModel(
            A=closed_A,
            B=closed_B,
            C=closed_C,
            D=closed_D,
            noise=noise,
            state_offset=np.pad(plant.state_offset, (0, added)) - feedback @ at_rest,
            output_offset=plant.output_offset,
            initial_mean=np.pad(plant.initial_mean, (0, added)),
            initial_covariance=np.pad(plant.initial_covariance, (0, added)),
        )
        return Closed(closed, at_rest[n:], (*self.loops, name))
