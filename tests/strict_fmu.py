"""FMUs that refuse every call that the standard forbids, and note how they were ended.

One library serves every model description. At each step, y = 0.8 y + 0.2 gain u, the arrays do the same element by
element, and the variable with reference 40 + k takes the value of that with reference 20 + k.
"""

import functools
import subprocess
import tempfile
import zipfile
from pathlib import Path

import fmpy

SOURCE = r"""
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
enum { U, Y, GAIN, TIME, STOP, TOLERANCE, FAILURE, LENGTH, US = 10, YS, GAINS, ECHOED = 20, ECHOES = 40 };
enum { INSTANTIATED, CONFIGURING, INITIALISING, STEPPING, FAILED };
typedef struct { double v[60][8]; int mode, was_set, is_set_up; } Unit;
#define REQUIRE(rule) if (!(rule)) return 3
#define SIZE(at) (at >= US && at <= GAINS ? (size_t)unit->v[LENGTH][0] : 1)
#define IS_INPUT(at) (at == U || at == US || (at >= ECHOED && at < ECHOES))

static void note(const char *word) {
    FILE *file = getenv("FMU_NOTES") ? fopen(getenv("FMU_NOTES"), "a") : NULL;
    if (file) { fprintf(file, "%s\n", word); fclose(file); }
}
void *INSTANTIATE(void) {
    Unit *unit = calloc(1, sizeof(Unit));
    unit->v[GAIN][0] = unit->v[LENGTH][0] = 2;
    for (int k = 0; k < 8; k++) { unit->v[GAINS][k] = k + 1; unit->v[US][k] = 7; }
    return unit;
}
void FMI(FreeInstance)(Unit *unit) { note("free"); free(unit); }
int FMI(Terminate)(Unit *unit) { note(unit->mode == STEPPING ? "terminate" : "forbidden"); return 0; }
static int set_up(Unit *unit, int has_tolerance, double tolerance, double start, int has_stop, double stop) {
    REQUIRE(unit->mode == INSTANTIATED && has_stop);
    unit->v[TIME][0] = start; unit->v[STOP][0] = stop; unit->v[TOLERANCE][0] = has_tolerance ? tolerance : -1;
    unit->is_set_up = 1;
    return 0;
}
#if VERSION == 2
int FMI(SetupExperiment)(Unit *unit, int a, double b, double c, int d, double e) { return set_up(unit, a, b, c, d, e); }
int FMI(EnterInitializationMode)(Unit *unit) { REQUIRE(unit->is_set_up); unit->mode = INITIALISING; return 0; }
#else
int FMI(EnterInitializationMode)(Unit *unit, _Bool a, double b, double c, _Bool d, double e) {
    REQUIRE(set_up(unit, a, b, c, d, e) == 0); unit->mode = INITIALISING; return 0;
}
int FMI(EnterConfigurationMode)(Unit *unit) { REQUIRE(unit->mode == INSTANTIATED); unit->mode = CONFIGURING; return 0; }
int FMI(ExitConfigurationMode)(Unit *unit) { unit->mode = INSTANTIATED; return 0; }
#endif
int FMI(ExitInitializationMode)(Unit *unit) {
    REQUIRE(unit->mode == INITIALISING); unit->mode = STEPPING; unit->was_set = 0; return 0;
}
static int may_set(Unit *unit, unsigned at) {
    if (at == LENGTH || unit->mode == CONFIGURING) return at == LENGTH && unit->mode == CONFIGURING;
    if (IS_INPUT(at)) return VERSION == 3 || unit->mode != INSTANTIATED;
    return unit->mode != STEPPING || at == GAIN || at == GAINS;
}
#define ACCESS(name, type) \
int FMI(Set##name)(Unit *unit, unsigned *at, size_t count, type *values, size_t total) { \
    size_t done = 0; \
    for (size_t i = 0; i < count; i++) { \
        REQUIRE(may_set(unit, at[i])); \
        for (size_t k = 0, size = SIZE(at[i]); k < size; k++) unit->v[at[i]][k] = values[done++]; \
    } \
    unit->was_set = 1; \
    REQUIRE(VERSION == 2 || done == total); return 0; \
} \
int FMI(Get##name)(Unit *unit, unsigned *at, size_t count, type *values, size_t total) { \
    size_t done = 0; \
    REQUIRE(!(unit->mode == STEPPING && unit->was_set)); \
    for (size_t i = 0; i < count; i++) for (size_t k = 0; k < SIZE(at[i]); k++) values[done++] = unit->v[at[i]][k]; \
    REQUIRE(VERSION == 2 || done == total); return 0; \
}
int FMI(DoStep)(Unit *unit, double time, double step, _Bool unused, _Bool *event, _Bool *asks_to_end) {
    REQUIRE(unit->mode == STEPPING && fabs(time - unit->v[TIME][0]) < 1e-6 && time + step <= unit->v[STOP][0]);
    int failure = unit->v[FAILURE][0];
    if (VERSION == 3 && failure < 0) *asks_to_end = 1;
    if (failure > 2) unit->mode = FAILED;
    unit->v[Y][0] = 0.8 * unit->v[Y][0] + 0.2 * unit->v[GAIN][0] * unit->v[U][0];
    for (int k = 0; k < 8; k++) unit->v[YS][k] = 0.8 * unit->v[YS][k] + 0.2 * unit->v[GAINS][k] * unit->v[US][k];
    for (int k = 0; k < 20; k++) unit->v[ECHOES + k][0] = unit->v[ECHOED + k][0];
    unit->v[TIME][0] = time + step; unit->was_set = 0;
    return failure > 0 ? failure : 0;
}
"""
C_TYPES = {
    2: {"Real": "double", "Integer": "int", "Boolean": "int"},
    3: {"Float64": "double", "Float32": "float", "Boolean": "_Bool"}
    | {f"{kind}{bits}": f"{kind.lower()}{bits}_t" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)},
}


@functools.cache
def _library(version):
    instantiate = "Instantiate" if version == 2 else "InstantiateCoSimulation"
    source = f"#define VERSION {version}\n#define FMI(name) fmi{version}##name\n"
    source += f"#define INSTANTIATE FMI({instantiate})\n{SOURCE}"
    source += "".join(f"ACCESS({name}, {c_type})\n" for name, c_type in C_TYPES[version].items())
    header = Path(fmpy.__file__).with_name("c-code") / f"fmi{version}Functions.h"
    functions = {line.split()[1] for line in header.read_text().splitlines() if "FullName(fmi" in line}
    with tempfile.TemporaryDirectory() as folder:
        # FMPy looks every function up, so those that are not written above are weak and always fail.
        stubs = "".join(f"__attribute__((weak)) int {name}(void) {{ return 3; }}\n" for name in functions)
        Path(folder, "stubs.c").write_text(stubs)
        Path(folder, "unit.c").write_text(source)
        subprocess.run(["gcc", "-shared", "-fPIC", "unit.c", "stubs.c", "-lm", "-o", "unit.so"], cwd=folder, check=True)
        return Path(folder, "unit.so").read_bytes()


def variable(name, reference, causality, start=None, type="Float64", variability=None, children=""):
    """Return a function that gives its XML for a version of FMI."""
    variability = variability or ("continuous" if type.startswith("Float") else "discrete")
    head = f'name="{name}" valueReference="{reference}" causality="{causality}" variability="{variability}"'
    start = "" if start is None else f'start="{start}"'

    def element(version):
        if version == 3:
            return f"<{type} {head} {start}>{children}</{type}>"
        return f"<ScalarVariable {head}><{type.replace('Float64', 'Real')} {start}/></ScalarVariable>"

    return element


LAG = [
    variable("u", 0, "input", 0, children='<Alias name="valve"/>'),
    variable("y", 1, "output", children='<Alias name="flow"/>'),
    variable("gain", 2, "parameter", 2, variability="tunable"),
    variable("clock", 3, "local"),
    variable("stop", 4, "local"),
    variable("tolerance", 5, "local"),
    variable("failure", 6, "parameter", 0, variability="fixed"),
]
_SIZED = '<Dimension valueReference="7"/>'
ARRAYS = [
    variable("n", 7, "structuralParameter", 2, "UInt64", "fixed"),
    variable("u", 10, "input", "7 7", children=_SIZED),
    variable("y", 11, "output", children=_SIZED),
    variable("gains", 12, "parameter", "1 2", variability="tunable", children=_SIZED),
]


def built(path, version, variables=LAG, experiment="", co_simulation="", library=None, platform=None):
    """`experiment` and `co_simulation` are attributes of those elements."""
    platform = platform or (fmpy.platform if version == 2 else fmpy.platform_tuple)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"binaries/{platform}/strict.so", library or _library(version))
        archive.writestr(
            "modelDescription.xml",
            f'<fmiModelDescription fmiVersion="{version}.0" modelName="strict" guid="1" instantiationToken="1">'
            f'<CoSimulation modelIdentifier="strict" {co_simulation}/><DefaultExperiment {experiment}/>'
            f"<ModelVariables>{''.join(element(version) for element in variables)}</ModelVariables>"
            "<ModelStructure/></fmiModelDescription>",
        )
    return path
