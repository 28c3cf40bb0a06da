openapi: 3.0.3
info: { title: Pets, version: 1.0 }
servers:
  - url: https://pets.invalid
paths:
  /pets:
    parameters:
      - { name: X-Tenant, in: header, required: true, schema: { type: string } }
    get:
      operationId: pets/list
      parameters:
        - $ref: "#/components/parameters/limit"
        - { name: tags, in: query, schema: { type: array, items: { type: string } } }
        - { name: ids, in: query, explode: false, schema: { type: array } }
        - { name: country, in: query, schema: { type: string, enum: [no, se] } }
        - { name: X-Trace, in: header, schema: { type: string } }
      responses:
        200: { description: The pets }
    post:
      operationId: pets/create
      summary: Add a pet
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Pet"
                - properties:
                    nickname: { type: string, nullable: true }
  /pets/{id}:
    put:
      operationId: pets/update
      parameters:
        - { name: id, in: path, required: true, schema: { type: integer } }
      requestBody:
        content:
          application/json:
            schema: { type: array }
  /search:
    post:
      operationId: pets/search
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: { type: object, properties: { words: { type: string } } }
  /photos:
    post:
      operationId: pets/upload
      requestBody:
        required: true
        content:
          image/png: {}
  /reset:
    post:
      operationId: admin/reset
components:
  parameters:
    limit: { name: limit, in: query, schema: { type: integer, maximum: 100 } }
  schemas:
    Pet:
      type: object
      required: [id, name]
      properties:
        id: { type: integer, readOnly: true }
        name: { type: string }
        weight: { type: number, minimum: 0, exclusiveMinimum: true, multipleOf: 0.25 }
        parent: { $ref: "#/components/schemas/Pet" }
