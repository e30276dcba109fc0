"""Agents as a user would write them."""

import math

import numpy as np

import simkit


class Gradient:
    def __init__(self, size, rate=0.1):
        self.weights, self.rate = np.zeros(size), rate

    def predict(self, row):
        return self.weights @ row

    def update(self, row, value):
        self.weights += self.rate * (value - self.weights @ row) * row / (1 + row @ row)


class VectorForgetting:
    def __init__(self, size, names, forgetting=1.0, offset=0.9):
        self.weights = np.zeros(size)
        self.covariance = 1e4 * np.eye(size)
        self.inflation = np.array([offset if name == "offset" else forgetting for name in names]) ** -0.5
        self.squares = 0  # it becomes real

    def predict(self, row):
        return self.weights @ row

    def update(self, row, value):
        covariance = self.covariance * np.outer(self.inflation, self.inflation)
        direction = covariance @ row
        error = value - self.predict(row)
        self.weights = self.weights + direction * error / (1 + row @ direction)
        self.covariance = covariance - np.outer(direction, direction) / (1 + row @ direction)
        self.squares += error**2


class Pi:
    def __init__(self, targets, dt, gain=0.3, integral_time=5.0):
        self.output = targets[0]
        self.gain = gain
        self.rate = gain * dt / integral_time
        self.integral = 0
        self.proportional = 0.0

    @property
    def parameters(self):
        return {"integral": self.integral}

    def act(self, values, setpoint):
        if not math.isnan(values[self.output]):
            error = setpoint - values[self.output]
            self.proportional = self.gain * error
            self.integral += self.rate * error
        return self.proportional + self.integral

    def applied(self, u):
        self.integral = u - self.proportional


class Estimator:
    """Least squares that keeps its own lags, and has no estimate until its first row."""

    def __init__(self):
        self.regression = VectorForgetting(3, ["y_lag1", "u_lag1", "offset"], offset=1.0)
        self.row = None
        self.parameters = {}

    def observe(self, values):
        if self.row is not None and np.isfinite([*self.row, values["y"]]).all():
            self.regression.update(self.row, values["y"])
            self.parameters = dict(zip(["y_lag1", "u_lag1", "offset"], self.regression.weights))
        self.row = np.array([values["y"], values["u"], 1.0])

    def forecast(self, horizon):
        return None if self.row is None else self.regression.predict(np.nan_to_num(self.row))


class Kalman:
    def __init__(self, plant):
        self.plant = plant
        self.mean = plant.initial_mean
        self.covariance = plant.initial_covariance
        self.state = self.mean

    def observe(self, values):
        A, B, C = self.plant.A, self.plant.B, self.plant.C
        gain = self.covariance @ C.T @ np.linalg.inv(C @ self.covariance @ C.T + self.plant.measurement_noise)
        self.state = self.mean + gain @ (values["y"] - C @ self.mean)
        self.mean = A @ self.state + B @ [values["u"]]
        self.covariance = A @ (self.covariance - gain @ C @ self.covariance) @ A.T + self.plant.process_noise

    def forecast(self, horizon):
        C = self.plant.C
        variance = C @ self.covariance @ C.T + self.plant.measurement_noise
        return simkit.Forecast((C @ self.mean).item(), math.sqrt(variance.item()))


class Particles:
    """A bootstrap filter for one state."""

    mixture = True

    def __init__(self, plant, random, count=300):
        self.random = random
        self.pole = plant.A.item()
        self.process_sd = math.sqrt(plant.process_noise.item())
        self.sensor_sd = math.sqrt(plant.measurement_noise.item())
        self.cloud = random.normal(size=count)

    def observe(self, values):
        weights = np.exp(-0.5 * ((values["y"] - self.cloud) / self.sensor_sd) ** 2) + 1e-300
        kept = self.random.choice(self.cloud, self.cloud.size, p=weights / weights.sum())
        self.state = {"x": kept.mean()}
        self.cloud = self.pole * kept + self.random.normal(0, self.process_sd, kept.size)

    def forecast(self, horizon):
        return simkit.Forecast.mixture(np.ones(self.cloud.size), self.cloud, self.sensor_sd)
