// Swagger UI, loaded from the package's own files. It shares the dashboard's admin key.

import { consumeKeyFragment, getAdminKey } from "../auth.js";

/** Swagger UI lists these tags first, in this order. */
const LEADING_TAGS = ["Recommendations", "Events", "Items", "Users", "Priorities"];

consumeKeyFragment();
document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

const spec = await (await fetch("openapi.json")).json();
// Relative to this page, so that requests keep the path prefix of a reverse proxy.
spec.servers = [{ url: new URL(".", location.href).href }];
spec.tags = LEADING_TAGS.map((name) => ({ name }));
// Swagger UI reads `parameter.example`, and ignores the examples in the parameter's schema.
for (const { parameters = [] } of Object.values(spec.paths).flatMap(Object.values)) {
  for (const parameter of parameters) parameter.example ??= parameter.schema.examples?.[0];
}

const swaggerUi = SwaggerUIBundle({
  spec,
  dom_id: "#explorer",
  validatorUrl: null,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  defaultModelsExpandDepth: 0,
  onComplete: () => getAdminKey() && swaggerUi.preauthorizeApiKey("key", getAdminKey()),
});
