"""Debian's Prometheus on loopback, with the configuration and rules that we ship, and Grafana's queries."""

import contextlib
import json
import re
import subprocess
import time

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from nxlab.home import bundled
from support.needs import program
from support.ports import free_port
from support.virtual import wait_until

SHIPPED = bundled("dashboards")


def promtool(*words, input=None):
    done = subprocess.run(
        [program("promtool"), *map(str, words)], input=input, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr


def dashboards():
    return {path.stem: json.loads(path.read_text()) for path in sorted(SHIPPED.glob("grafana/json/*.json"))}


class Scrape:
    """One answer of /metrics."""

    def __init__(self, text):
        self.text = text
        self.samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    @classmethod
    def of(cls, url, token):
        headers = {"Authorization": f"Bearer {token}"}
        return cls(
            httpx.get(f"{url}/metrics", headers=headers, trust_env=False, timeout=120).raise_for_status().text
        )

    def find(self, name, **labels):
        return [one for one in self.samples if one.name == name and labels.items() <= one.labels.items()]

    def value(self, name, **labels):
        (only,) = self.find(name, **labels)
        return only.value


class Queries:
    def __init__(self, url):
        self.url = url

    def get(self, path, **parameters):
        answer = httpx.get(
            f"{self.url}/api/v1/{path}", params=parameters, trust_env=False, timeout=120
        ).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def now(self, expression):
        """(labels, value) of each series."""
        return [
            (one["metric"], float(one["value"][1])) for one in self.get("query", query=expression)["result"]
        ]

    def lately(self, expression):
        """The same over a range, with each series' last value."""
        end = time.time()
        result = self.get("query_range", query=expression, start=end - 600, end=end, step=1)["result"]
        return [(one["metric"], float(one["values"][-1][1])) for one in result]

    def firing(self, name):
        alerts = self.get("alerts")["alerts"]
        return [one for one in alerts if one["labels"]["alertname"] == name and one["state"] == "firing"]

    def variables(self, dashboard):
        """What Grafana would choose on opening the dashboard: All, or the first value on offer."""
        chosen = {"__range": "1h", "__interval": "5m"}
        for variable in dashboard["templating"]["list"]:
            query = fill(variable["query"], chosen)
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", query):
                values = self.get(f"label/{match[2]}/values", **{"match[]": match[1]})
            else:
                results = self.now(re.fullmatch(r"query_result\((.*)\)", query)[1])
                texts = [
                    ",".join(f'{key}="{value}"' for key, value in labels.items()) for labels, _ in results
                ]
                values = [re.search(variable["regex"].strip("/"), text)[1] for text in texts]
            assert values, f"{dashboard['title']}: the variable {variable['name']} offers nothing"
            chosen[variable["name"]] = variable["allValue"] if variable["includeAll"] else values[0]
        return chosen


def fill(expression, variables):
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], expression)


class Prometheus(Queries):
    """Only the target, the token's place and the pace differ from what we ship."""

    def __init__(self, folder, lab_url, token):
        super().__init__(f"http://127.0.0.1:{free_port()}")
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "token").write_text(token)
        config = yaml.safe_load((SHIPPED / "prometheus/prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "2s")
        config["rule_files"] = [str(SHIPPED / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(folder / "token")
        job["static_configs"][0]["targets"] = [lab_url.removeprefix("http://")]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def __enter__(self):
        command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command.append(f"--web.listen-address={self.url.removeprefix('http://')}")
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        try:
            wait_until(self._has_scraped)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _has_scraped(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with contextlib.suppress(httpx.HTTPError, ValueError):
            return self.now("nxlab_info")
