// Starts Swagger UI. Addresses are relative, so that it works under a proxy's prefix.

const spec = await (await fetch("../openapi.json")).json();
spec.servers = [{ url: new URL("..", location.href).href.replace(/\/$/, "") }];

/**
 * Swagger UI sends the text "string" for a file that was not chosen.
 * @param {{body?: unknown}} request
 */
function withOnlyFiles(request) {
  if (!(request.body instanceof FormData)) return request;
  const body = new FormData();
  for (const [name, value] of request.body) if (value instanceof File) body.append(name, value);
  return Object.assign(request, { body });
}

SwaggerUIBundle({
  spec,
  dom_id: "#viewer",
  deepLinking: true,
  validatorUrl: null,
  requestInterceptor: withOnlyFiles,
});
